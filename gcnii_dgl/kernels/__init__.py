"""Fused CPU passes, each behind a function that takes plain torch operations elsewhere."""
