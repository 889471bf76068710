import numpy as np
import pytest

from mostgan.imaging.filters import blur_array, blur_downsampled


@pytest.mark.parametrize("sigma", [2, 3.5, 14])
def test_downsampled_blur_approximates_the_gaussian(sigma):
    image = np.zeros((101, 90, 2), np.float32)
    image[30:, 41:70, 0] = image[:50, :, 1] = 1
    np.testing.assert_allclose(blur_downsampled(image, sigma), blur_array(image, sigma), atol=0.005)
