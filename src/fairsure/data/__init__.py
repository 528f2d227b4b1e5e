"""From a user's file to checked rows in splits."""
