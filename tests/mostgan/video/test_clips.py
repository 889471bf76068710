"""`Editor`'s methods for clips, on renders whose motion is known."""

import numpy as np
import pytest

from cgof.driving import drive_person
from mostgan import Edit, EditError, Editor, NoFaceError, load_clip
from mostgan.io.provenance import SOURCE_TYPE_KEY, SOURCE_TYPE_SAMPLED
from mostgan.video.face_state import FEATURES, MOUTH_GAP
from tests.fake_device import FAKE_DEVICE, use_fake_device

SIDE_PX = 256
YAWS_DEGREES = np.linspace(0, 14, 8)
JAW_OPENINGS = [0, 0, 0.1, 0.3, 0.4, 0.3, 0.1, 0]


@pytest.fixture(scope="module")
def clip(editor, portrait):
    edits = (Edit(yaw=yaw, expression={"jaw_open": jaw}) for yaw, jaw in zip(YAWS_DEGREES, JAW_OPENINGS, strict=True))
    return load_clip([editor.edit(portrait, edit, max_side=SIDE_PX) for edit in edits], fps=8)


@pytest.fixture(scope="module")
def tracked(editor, clip):
    return editor.track(clip)


@pytest.fixture(scope="module")
def motion(editor, tracked):
    return editor.capture_motion(tracked)


def stack_frames(frames):
    return np.array([np.asarray(frame) for frame in frames], int)


def crop_face_centers(frames, tracked):
    centers = [tracked.tracks[0].get_box(index).center for index in range(len(frames))]
    return np.array(
        [frame[int(c.imag) - 25 :, int(c.real) - 25 :][:50, :50] for frame, c in zip(frames, centers, strict=True)]
    )


def test_captured_motion_matches_the_rendered_motion(motion):
    yaws = motion.states[:, 0].numpy()
    assert abs(yaws - yaws[0] - YAWS_DEGREES).mean() < 3
    assert np.corrcoef(motion.states[:, FEATURES][:, MOUTH_GAP], JAW_OPENINGS)[0, 1] > 0.9


def test_driven_frames_have_the_timing_of_the_driver(editor, portrait, motion):
    frames = list(editor.drive(portrait, motion, max_side=64))
    assert [frame.info["mostgan_frame_origin"].timestamp for frame in frames] == [index / 8 for index in range(8)]
    assert {frame.size for frame in frames} == {(64, 64)}
    assert (stack_frames(frames)[0] != stack_frames(frames)[-1]).any()


@pytest.mark.slow
def test_sampled_person_is_driven(generator, motion):
    frames = list(drive_person(generator, generator.person(3), list(motion.retarget())[::7], size=256))
    assert {frame.info[SOURCE_TYPE_KEY] for frame in frames} == {SOURCE_TYPE_SAMPLED}
    assert abs(np.diff(stack_frames(frames), axis=0)).mean() > 1


@pytest.mark.slow
def test_zero_edit_returns_every_frame(editor, tracked):
    assert (stack_frames(editor.edit_clip(tracked, Edit())) == stack_frames(tracked.clip)).all()


@pytest.mark.slow
def test_edit_of_a_clip_matches_the_edit_of_its_frames_as_photos(editor, tracked):
    edit, source = Edit(light_preset="rembrandt", expression={"smile": 0.5}, pitch=5), stack_frames(tracked.clip)
    frames = stack_frames(editor.edit_clip(tracked, edit))
    for index in (0, 4, 7):
        expected = np.asarray(editor.edit(editor.analyze(source[index].astype(np.uint8)), edit))
        assert abs(frames[index] - expected).mean() < 0.4 * abs(source[index] - expected).mean()


@pytest.mark.slow
def test_device_edits_a_clip_in_batches_like_the_cpu(editor, closeup):
    frames = [closeup.resize((SIDE_PX, SIDE_PX)).rotate(index / 2, translate=(index, 0)) for index in range(6)]
    tracked, edit, batch_sizes = editor.track(load_clip(frames, fps=30)), Edit(yaw=6, light_preset="soft"), []
    expected = stack_frames(editor.edit_clip(tracked, edit))
    with use_fake_device() as mode:
        device_editor = Editor.load(finder="bundled", device=FAKE_DEVICE.type)
        network = device_editor.models.landmark_network
        network.register_forward_pre_hook(lambda _, inputs: batch_sizes.append(len(inputs[0])))
        sync_counts = []
        results = device_editor.edit_clip(
            tracked, edit, progress=lambda *_: sync_counts.append(mode.sync_counts.total())
        )
        actual = stack_frames(results)
        assert mode.sync_counts.total() - sync_counts[-5] == 1  # after the keyframe
    assert batch_sizes[-1] == 2 * len(frames)  # with the mirror images
    assert abs(actual - expected).mean() < 0.2 * abs(stack_frames(frames) - expected).mean()


def test_cover_hides_the_face_in_every_frame(editor, tracked):
    frames = editor.anonymize_clip(tracked, mode="cover")
    pixels = stack_frames(frames)
    assert np.ptp(crop_face_centers(pixels, tracked), axis=(1, 2)).max() == 0
    assert frames.describe_tracks()[0]["frames"] == {"covered": 8}
    spared = editor.anonymize_clip(tracked, spare=range(len(tracked.tracks)))
    assert (stack_frames(spared) == stack_frames(tracked.clip)).all()


@pytest.mark.slow
def test_replacement_is_steady_and_reproducible(editor, tracked, closeup):
    still = editor.track([closeup.resize((SIDE_PX, SIDE_PX))] * 3)
    frames = editor.anonymize_clip(still, seed=1)
    faces, other = (
        crop_face_centers(stack_frames(result), still) for result in (frames, editor.anonymize_clip(still, seed=2))
    )
    assert frames.describe_tracks()[0]["frames"] == {"replaced": 3}
    assert abs(np.diff(faces, axis=0)).mean() < 0.25 * abs(faces - other).mean()
    assert abs(faces - crop_face_centers(stack_frames(still.clip), still)).mean(axis=(1, 2, 3)).min() > 5
    assert (crop_face_centers(stack_frames(editor.anonymize_clip(still, seed=1)), still) == faces).all()


def test_progress_callback_can_cancel(editor, tracked):
    calls = []

    def cancel_at_second_frame(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        list(editor.anonymize_clip(tracked, mode="blur", progress=cancel_at_second_frame))
    assert calls == [("Rendering", 0, 8), ("Rendering", 1, 8)]


def test_invalid_requests_are_refused_before_any_frame(editor, tracked):
    blank = [np.zeros((32, 32, 3), np.uint8)] * 2
    with pytest.raises(NoFaceError, match="NOT anonymized"):
        editor.anonymize_clip(blank)
    with pytest.raises(NoFaceError, match="no face found in the clip"):
        editor.edit_clip(blank, Edit(yaw=5))
    with pytest.raises(NoFaceError, match="no track 99"):
        editor.anonymize_clip(tracked, spare=[99])
    with pytest.raises(EditError, match="yaw in a clip must be from -30 to 30, not 45"):
        editor.edit_clip(tracked, Edit(yaw=45))
