"""Estimators: from weights and an outcome to estimates and their sensitivities."""
