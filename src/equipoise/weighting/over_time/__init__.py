"""Treatments that change over time: their weights, diagnostics and structural models."""
