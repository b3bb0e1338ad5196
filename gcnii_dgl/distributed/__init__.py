"""A graph in parts, one for each process."""
