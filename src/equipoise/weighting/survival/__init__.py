"""Time to an event: curves, their contrasts and hazard ratios."""
