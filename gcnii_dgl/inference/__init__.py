"""Predictions, scores and measures of smoothing from a trained model."""
