"""The recognizer's alignment in clips."""

import numpy as np
import pytest
from PIL import Image


@pytest.mark.slow
def test_rolled_face_matches_its_upright_self(models, closeup):
    from benchmarks.evaluators import Evaluators
    from benchmarks.video_metrics import embed_upright_faces

    evaluators = Evaluators(models)
    images = [np.asarray(closeup.rotate(degrees, Image.BICUBIC).resize((200, 200))) for degrees in (0, 40)]
    (upright,), (rolled,) = (
        embed_upright_faces(evaluators, [image], evaluators.detect_largest_face(image)) for image in images
    )
    assert upright @ rolled > 0.85
    assert upright @ evaluators.embed_largest_face(images[1]) < 0.7
