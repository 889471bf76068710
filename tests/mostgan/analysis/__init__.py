"""Tests of `mostgan.analysis`."""
