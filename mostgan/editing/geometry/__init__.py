"""Compute the rotation, deformation and lighting of an edited face."""
