import numpy as np
import pytest

from mostgan import EditError
from tests.mostgan.helpers import compute_abs_difference


@pytest.mark.parametrize("clip_type", ["turntable", "light", "expression", "morph"])
def test_clip_starts_with_input_pixels_and_changes(editor, portrait, stranger, clip_type):
    donor = editor.analyze(stranger) if clip_type == "morph" else None
    frames = list(editor.animate(portrait, clip_type, 4, donor=donor, max_side=128))
    assert np.array_equal(frames[0], portrait.get_preview(128).pixels)
    assert len(frames) == 4 and compute_abs_difference(frames[1], frames[0]).max() > 20


@pytest.mark.parametrize("arguments", [{"kind": "spin"}, {"kind": "morph"}, {"frames": 10**6}, {"max_side": 9000}])
def test_invalid_arguments_are_rejected_before_iteration(editor, portrait, arguments):
    with pytest.raises(EditError):
        editor.animate(portrait, **arguments)
