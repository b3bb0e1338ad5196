"""A finished run, in memory and on disk."""
