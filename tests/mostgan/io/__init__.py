"""Tests of `mostgan.io`."""
