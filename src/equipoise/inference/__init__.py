"""From influence to standard errors and intervals."""
