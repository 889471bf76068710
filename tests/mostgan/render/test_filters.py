import pytest
import torch

from mostgan.render.filters import blur_binomial, compute_image_laplacian, dilate_image, upsample_lanczos


@pytest.mark.parametrize("filter_images", [blur_binomial, compute_image_laplacian, dilate_image, upsample_lanczos])
def test_opencv_back_end_equals_the_differentiable_one(filter_images):
    images = torch.randn(2, 3, 17, 23, generator=torch.Generator().manual_seed(0))
    expected = filter_images(images.clone().requires_grad_())
    assert expected.requires_grad
    torch.testing.assert_close(filter_images(images), expected.detach())
