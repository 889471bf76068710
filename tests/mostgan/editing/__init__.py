"""Tests of `mostgan.editing`."""
