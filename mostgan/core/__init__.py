"""Errors, options and validated values. This package imports no torch."""
