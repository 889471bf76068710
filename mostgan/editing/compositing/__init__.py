"""Rasterize edited faces and composite them into the photo."""
