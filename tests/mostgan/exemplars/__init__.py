"""Tests of `mostgan.exemplars`."""
