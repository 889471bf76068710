"""Tests of `mostgan.bust`."""
