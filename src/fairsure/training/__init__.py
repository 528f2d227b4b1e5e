"""The training loop and what it needs. It names no debiasing method."""
