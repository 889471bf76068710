"""Camera, rasterizer, interpolation and shading. docs/rendering.md defines the axes."""
