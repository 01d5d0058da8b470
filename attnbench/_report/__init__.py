"""Ways to show runs and diffs. They decide nothing."""
