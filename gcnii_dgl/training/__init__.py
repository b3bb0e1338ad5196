"""`fit`, the one training loop, its checkpoints and its callbacks."""
