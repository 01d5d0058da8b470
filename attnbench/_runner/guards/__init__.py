"""What keeps a fault of the machine, an edit or an idle overlay from passing for a kernel's result."""
