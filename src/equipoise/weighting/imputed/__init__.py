"""Multiply imputed tables."""
