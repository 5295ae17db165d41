"""Repeated draws from populations whose truth is known."""
