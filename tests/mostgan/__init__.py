"""Tests of `mostgan`."""
