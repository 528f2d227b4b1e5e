"""The same analysis from a model's saved predictions: no training, and no torch."""
