"""Banks of photographic detail."""
