import torch

from mostgan.refinement.conditioning import blur_by_level, make_guide


def test_guide_excludes_high_frequencies_and_hole_pixels():
    checkerboard = (torch.arange(64)[:, None] + torch.arange(64)) % 2 * torch.ones(1, 3, 1, 1)
    level = torch.zeros(1, 1, 64, 64)
    assert torch.equal(blur_by_level(checkerboard, level), checkerboard)
    assert (blur_by_level(checkerboard, level + 1)[..., 4:-4, 4:-4] - 0.5).abs().max() < 1e-5
    hole_mask = level.clone()
    hole_mask[..., 20:40, 20:40] = 1
    assert torch.equal(*(make_guide(image, level, hole_mask) for image in (checkerboard, checkerboard + 9 * hole_mask)))
