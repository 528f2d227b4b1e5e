"""From scored rows to the long tables that every view reads."""
