"""What could overturn an effect: unmeasured confounding, or a few rows."""
