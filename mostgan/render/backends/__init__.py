"""Rasterizer back ends."""
