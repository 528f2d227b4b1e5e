"""Opening what earlier releases stored: a module for each earlier format."""
