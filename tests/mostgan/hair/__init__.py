"""Tests of `mostgan.hair`."""
