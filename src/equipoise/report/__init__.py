"""Presentation. Everything here takes plain tables and text."""
