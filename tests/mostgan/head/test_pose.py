import pytest
import torch

from mostgan.head.pose import apply_pose, encode_pose
from mostgan.imaging.crop import CropTransform


def test_pose_encoding_round_trips(portrait):
    head = portrait.faces[0].head
    crop_transform = CropTransform(200, 260, 300, 0.4)
    decoded_head = apply_pose(head, encode_pose(head, crop_transform), crop_transform)
    assert torch.allclose(decoded_head.rotation, head.rotation, atol=1e-4)
    assert vars(decoded_head.camera) == pytest.approx(vars(head.camera), abs=1e-3)
