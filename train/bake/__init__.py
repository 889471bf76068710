"""Bake the head prior."""
