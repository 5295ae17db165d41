"""What users hold of a design, before any outcome: its balance, overlap and tables."""
