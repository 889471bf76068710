"""Tests of `mostgan.head`."""
