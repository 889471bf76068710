"""Tests of `mostgan.video`."""
