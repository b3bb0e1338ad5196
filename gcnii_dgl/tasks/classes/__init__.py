"""What one label for each node and several have in common: reading and numbering classes."""
