"""The training stages of each network."""
