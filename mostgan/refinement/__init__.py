"""The frame refiner: redraws the synthesized pixels of a render (equation 15 of the MOST-GAN paper)."""
