"""Tests of `mostgan.core`."""
