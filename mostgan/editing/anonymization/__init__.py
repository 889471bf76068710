"""Replace each detected face with a sampled identity."""
