from mostgan import ACTIONS
from mostgan.head.prior import HeadPart


def test_jaw_open_moves_only_lower_teeth(editor):
    prior = editor.prior
    downward_offsets_mm = -prior.blendshapes[ACTIONS.index("jaw_open"), :, 1]
    assert downward_offsets_mm[prior.part_labels == HeadPart.UPPER_TEETH].abs().max() < 0.5
    assert downward_offsets_mm[prior.part_labels == HeadPart.LOWER_TEETH].mean() > 15
