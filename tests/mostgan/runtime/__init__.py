"""Tests of `mostgan.runtime`."""
