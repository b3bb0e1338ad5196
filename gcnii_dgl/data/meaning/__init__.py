"""What a graph's numbers stand for: its ids, classes, splits and feature encoding."""
