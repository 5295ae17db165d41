"""Marginal structural models."""
