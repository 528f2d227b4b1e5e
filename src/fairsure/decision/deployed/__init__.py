"""A policy in use: deciding on new rows, monitoring it, and certifying it anew."""
