"""What gives the scheduler its cells."""
