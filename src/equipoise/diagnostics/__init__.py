"""Checks of a design that never read an outcome."""
