"""Tests of `mostgan.refinement`."""
