"""Tests of `mostgan.networks`."""
