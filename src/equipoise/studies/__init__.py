"""Whole analyses, run from one description."""
