"""Tests, in one package for each package of the source."""
