"""Several weightings of one table, side by side."""
