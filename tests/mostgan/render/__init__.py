"""Tests of `mostgan.render`."""
