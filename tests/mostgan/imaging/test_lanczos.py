import cv2
import numpy as np

from mostgan.imaging.lanczos import LanczosSampler


def test_sampler_equals_opencv_inside_and_outside_the_image_and_skips_masked_pixels():
    rng = np.random.default_rng(0)
    image, mask = rng.random((20, 30, 3), np.float32), rng.random((40, 50)) > 0.3
    positions = np.float32(rng.integers(-20 * 32, 50 * 32, (40, 50, 2)) / 32)
    expected = cv2.remap(image, positions - 0.5, None, cv2.INTER_LANCZOS4, borderMode=cv2.BORDER_REPLICATE)
    colors = LanczosSampler(image).sample_pixels(positions, mask)
    np.testing.assert_allclose(colors, expected * mask[..., None], atol=1e-5)
