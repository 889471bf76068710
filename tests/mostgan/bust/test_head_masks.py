from dataclasses import replace

import numpy as np
import pytest

from mostgan.bust.head_masks import HeadMasks
from mostgan.core.landmark_indices import FACE_OVAL_INDICES
from mostgan.perception.segmentation import PERSON_MASK_CHANNEL


@pytest.mark.parametrize(("gap_size_mm", "is_headwear"), [(25, False), (80, True)])
def test_only_large_gap_in_hair_mask_is_headwear(editor, portrait, gap_size_mm, is_headwear):
    face, detail = portrait.faces[0], editor.detail(portrait)
    baseline = HeadMasks(editor.prior, face, detail, (512, 512))
    x, y = baseline.landmarks[FACE_OVAL_INDICES[0]].astype(int)
    radius = round(gap_size_mm / baseline.mm_per_pixel) // 2
    gap_slices = np.s_[y - radius : y + radius, x - radius : x + radius]
    masks = detail.masks.copy()
    masks[gap_slices] = np.eye(3)[PERSON_MASK_CHANNEL]
    head_masks = HeadMasks(editor.prior, face, replace(detail, masks=masks), (512, 512))
    assert (head_masks.headwear_mask.max() > 0.9) == is_headwear
    assert head_masks.hair_or_headwear_mask[gap_slices].mean() > 0.6
