"""Which Triton is loaded, what a call launches, and what the compiler made of it."""
