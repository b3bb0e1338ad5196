"""Ways to feed the training loop, and layer-wise inference."""
