"""The bust: a closed head mesh with hair, ears and neck, for rotations beyond the range of the image mesh."""
