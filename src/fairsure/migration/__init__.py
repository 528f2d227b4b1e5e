"""Opening what earlier releases stored. Nothing here ever changes, since they do not."""
