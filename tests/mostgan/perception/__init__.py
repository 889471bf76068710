"""Tests of `mostgan.perception`."""
