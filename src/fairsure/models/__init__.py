"""Encoders, the head, and running them."""
