"""MOST-GAN's face model: four encoders, two generators, and the sampler of new faces."""
