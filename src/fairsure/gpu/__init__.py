"""This machine's GPUs: finding them, sharing them out, and checking our code on them."""
