import numpy as np
import pytest

from mostgan.detail.propagation import HeadCrop
from mostgan.video.keyframes import KeyframeSchedule


@pytest.mark.parametrize(("has_change", "expected_seconds"), [(False, [0, 2]), (True, [0, 0.75])])
def test_keyframe_lasts_longer_while_it_predicts_the_frames(portrait, has_change, expected_seconds):
    image, schedule, keyframe_seconds = portrait.photo.to_rgb(), KeyframeSchedule(), set()
    for seconds in np.arange(10) / 4:
        head_crop = HeadCrop.from_image(image // (2 if has_change and seconds else 1), portrait.faces[0])
        views = schedule.advance_to(seconds, head_crop, lambda: None)
        assert sum(view.weight for view in views) == pytest.approx(1)
        keyframe_seconds.update(view.keyframe.seconds for view in views)
    assert sorted(keyframe_seconds) == expected_seconds
