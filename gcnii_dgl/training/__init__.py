"""The options, the one training loop, metrics and saved runs."""
