"""Image operations for analysis."""
