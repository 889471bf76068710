"""Tests of `mostgan.imaging`."""
