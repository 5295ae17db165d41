"""A weighting's figures, its report, and what a report may disclose."""
