"""The hair model: mask propagation, strand orientation, and texture generation."""
