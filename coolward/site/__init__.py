"""The site file, and the values that pass through one cycle."""
