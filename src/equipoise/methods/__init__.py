"""Ways to fit weights, one file each."""
