"""Tests of the `cgof` package."""
