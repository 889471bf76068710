import numpy as np
import pytest
import torch

from mostgan.head.light import compute_shading
from mostgan.video.face_observer import FaceObserver


@torch.no_grad()
def test_change_of_exposure_is_not_delayed(editor, portrait):
    image, observer, levels = portrait.photo.to_rgb(), FaceObserver(editor.models), []
    for exposure in (0.6, 0.8):
        frame = (exposure * image).astype(np.uint8)
        appearance = observer.observe_frame(frame, portrait.faces[0], [], 1 / 60).appearance
        shading = compute_shading(appearance.light[None], torch.tensor([0.0, 0, 1]).view(1, 3, 1, 1))
        levels.append(float((appearance.albedo * shading).mean()))
    assert levels[1] / levels[0] == pytest.approx(0.8 / 0.6, rel=0.08)
