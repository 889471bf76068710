import pytest

from mostgan.core.options import VIEW_NAMES
from tests.mostgan.helpers import compute_abs_difference


@pytest.mark.parametrize("view", VIEW_NAMES)
def test_view_overlays_face(editor, portrait, closeup, view):
    assert compute_abs_difference(editor.view(portrait, view), closeup)[160:320, 180:320].mean() > 3
