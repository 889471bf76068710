import itertools
import pickle

import av
import numpy as np
import pytest
from PIL import Image

from mostgan import EditError, PhotoError, load_clip, save_clip
from tests.video_files import find_click_seconds, list_stream_types, read_timestamps, write_video


def test_saved_clip_preserves_frames_and_colors(tmp_path):
    colors = [(200, 40, 30), (30, 90, 210), (240, 200, 170)]
    frames = [Image.new("RGB", (65, 47), color) for color in colors]
    for filename in ("clip.mp4", "clip.gif"):
        save_clip(frames, tmp_path / filename)
        with av.open(tmp_path / filename) as container:
            decoded_colors = [frame.to_ndarray(format="rgb24")[20, 30] for frame in container.decode(video=0)]
        assert np.abs(np.array(decoded_colors, int) - colors).max() < 5
    with pytest.raises(PhotoError, match="already exists"):
        save_clip(frames, tmp_path / "clip.gif")
    with pytest.raises(PhotoError, match="use mp4, mov"):
        save_clip(frames, tmp_path / "clip.avi")


VARIABLE_TICKS = [0, 24, 36, 96, 120, 132, 204, 240, 264, 300]
LABEL = b"compositeWithTrainedAlgorithmicMedia"


def make_frames(width=96, height=64, count=10):
    """Return frames with a red top left corner, and a gray level that encodes the index."""
    frames = np.empty((count, height, width, 3), np.uint8)
    frames[:] = (40 + 160 * np.arange(count) // count)[:, None, None, None]
    frames[:, :16, :16] = (200, 40, 30)
    return frames


def compute_mean_error(clip, frames):
    return np.abs(np.array([np.asarray(frame) for frame in clip], int) - frames).mean()


@pytest.mark.parametrize(
    ("source_name", "codec", "audio_codec", "output_name"),
    [
        ("in.mp4", "libx264", "aac", "out.mp4"),
        ("in.mov", "libx265", "pcm_s16le", "out.mp4"),
        ("in.mp4", "libx264", "aac", "out.webm"),
        ("in.webm", "libvpx-vp9", "libopus", "out.mov"),
        ("in.mkv", "libx264", "flac", "out.mkv"),
    ],
)
def test_variable_timestamps_and_audio_stay_in_sync(tmp_path, source_name, codec, audio_codec, output_name):
    source = write_video(tmp_path / source_name, make_frames(), codec, ticks=VARIABLE_TICKS, audio_codec=audio_codec)
    clip, output = load_clip(source), tmp_path / output_name
    assert (clip.size, len(clip), clip.has_audio) == ((96, 64), 10, True)
    save_clip(clip, output)
    shift = (
        read_timestamps(output)[0] - read_timestamps(source)[0]
    )  # Matroska delays all streams by the audio's padding
    assert shift == 0 or output.suffix in (".webm", ".mkv")
    assert read_timestamps(output) == pytest.approx(np.add(read_timestamps(source), shift), abs=0.001)
    assert find_click_seconds(output) == pytest.approx(find_click_seconds(source) + shift, abs=0.003)
    assert load_clip(output).duration == pytest.approx(clip.duration, abs=0.002)
    assert compute_mean_error(load_clip(output), make_frames()) < 1.5
    assert LABEL in output.read_bytes()


@pytest.mark.parametrize("name", ["out.gif", "out.webp"])
def test_animated_images_keep_their_frames_and_durations(tmp_path, name):
    first, *others = map(Image.fromarray, make_frames(65, 47, 4))
    source = (tmp_path / name).with_stem("in")
    first.save(source, save_all=True, append_images=others, duration=[40, 120, 70, 200], lossless=True)
    save_clip(load_clip(source), tmp_path / name)
    clip = load_clip(tmp_path / name)
    assert [1000 * frame.duration for frame in clip.decode_frames()] == [40, 120, 70, 200]
    assert compute_mean_error(clip, make_frames(65, 47, 4)) < 1.5
    with Image.open(tmp_path / name) as image:
        assert image.info["loop"] == 0
        assert LABEL in (image.info["xmp"] if name.endswith("webp") else (tmp_path / name).read_bytes())


@pytest.mark.parametrize(("rotation", "hflip"), [(90, False), (-90, False), (180, False), (0, True), (90, True)])
def test_display_matrix_is_applied(tmp_path, rotation, hflip):
    clip = load_clip(write_video(tmp_path / "in.mov", make_frames(), rotation=rotation, hflip=hflip))
    expected = np.rot90(make_frames(), rotation // 90, (1, 2))[:, :, :: -1 if hflip else 1]
    save_clip(clip, tmp_path / "out.mp4")
    assert clip.size == expected.shape[2:0:-1]
    assert compute_mean_error(load_clip(tmp_path / "out.mp4"), expected) < 1.5


@pytest.mark.parametrize("name", ["out.mp4", "out.webm"])
def test_odd_size_of_a_source_is_kept(tmp_path, name):
    save_clip(load_clip(write_video(tmp_path / "in.webm", make_frames(65, 47), "libvpx-vp9")), tmp_path / name)
    assert load_clip(tmp_path / name).size == (65, 47)


@pytest.mark.parametrize(
    ("pix_fmt", "color_tags"),
    [
        ("yuv420p10le", {"colorspace": 9, "color_primaries": 9, "color_trc": 18, "color_range": 1}),
        ("yuv420p", {"colorspace": 1, "color_primaries": 1, "color_trc": 1, "color_range": 2}),
    ],
)
def test_bit_depth_color_tags_and_samples_are_kept(tmp_path, pix_fmt, color_tags):
    frames = np.full((3, 64, 64, 3), (41_000, 20_100, 9_000), np.uint16)
    source = write_video(tmp_path / "in.mov", frames, "libx265", pix_fmt, color_tags=color_tags)
    save_clip(load_clip(source), tmp_path / "out.mov")
    with av.open(source) as first, av.open(tmp_path / "out.mov") as second:
        expected, actual = next(first.decode(video=0)), next(second.decode(video=0))
    assert actual.format.name == expected.format.name
    assert {name: getattr(actual, name) for name in color_tags} == color_tags
    sample_type = np.uint16 if pix_fmt.endswith("10le") else np.uint8
    for planes in zip(actual.planes, expected.planes, strict=True):
        samples = [np.frombuffer(plane, sample_type).reshape(plane.height, -1)[:, : plane.width] for plane in planes]
        assert np.abs(samples[0].astype(int) - samples[1]).max() <= 2


def test_location_and_cover_image_are_dropped(tmp_path):
    tags = {"location": "+48.8584+002.2945/", "title": "Alice Example"}
    source = write_video(tmp_path / "in.mp4", make_frames(), audio_codec="aac", tags=tags, has_cover=True)
    assert list_stream_types(source) == ["video", "audio", "video"]
    save_clip(load_clip(source), tmp_path / "out.mp4")
    save_clip(load_clip(source), tmp_path / "silent.mp4", audio=False)
    assert list_stream_types(tmp_path / "out.mp4") == ["video", "audio"]
    assert list_stream_types(tmp_path / "silent.mp4") == ["video"]
    with av.open(tmp_path / "out.mp4") as container:
        assert not container.metadata.keys() & {"location", "title"}


def test_excerpt_starts_at_zero_with_its_audio(tmp_path):
    clip = load_clip(write_video(tmp_path / "in.mp4", make_frames(count=20), audio_codec="aac", click_seconds=0.3))
    save_clip(itertools.islice(clip, 5, 10), tmp_path / "out.mp4")
    assert read_timestamps(tmp_path / "out.mp4") == pytest.approx([0, 0.04, 0.08, 0.12, 0.16])
    assert find_click_seconds(tmp_path / "out.mp4") == pytest.approx(0.1, abs=0.003)
    with av.open(tmp_path / "out.mp4") as container:
        assert container.duration / av.time_base < 0.25


def test_fps_retimes_frames(tmp_path):
    frames = list(load_clip(write_video(tmp_path / "in.mp4", make_frames(count=3), audio_codec="aac")))[::-1]
    with pytest.raises(PhotoError, match="frame 1 does not follow frame 0 in one clip: pass fps"):
        save_clip(frames, tmp_path / "out.mp4")
    with pytest.raises(EditError, match="fps must be a number from 0.1 to 240, not 0"):
        save_clip(frames, tmp_path / "out.mp4", fps=0)
    save_clip(frames, tmp_path / "out.mp4", fps=10)
    assert read_timestamps(tmp_path / "out.mp4") == pytest.approx([0, 0.1, 0.2])
    assert list_stream_types(tmp_path / "out.mp4") == ["video"]


@pytest.mark.parametrize("kept_fraction", [0.5, 0.97])
@pytest.mark.parametrize("name", ["tail.mp4", "faststart.mp4", "in.mkv", "in.webm", "in.gif", "in.webp"])
def test_truncated_file_is_refused_when_opened(tmp_path, name, kept_fraction):
    path, frames = tmp_path / name, np.random.default_rng(0).integers(0, 255, (8, 32, 32, 3), np.uint8)
    if name in ("tail.mp4", "faststart.mp4", "in.mkv"):
        write_video(path, frames, container_options={"movflags": "faststart"} if name == "faststart.mp4" else None)
    else:
        save_clip(map(Image.fromarray, frames), path)
    path.write_bytes(path.read_bytes()[: round(kept_fraction * path.stat().st_size)])
    with pytest.raises(PhotoError, match="truncated|damaged"):
        load_clip(path)


def test_failure_leaves_the_previous_file_and_no_partial_one(tmp_path):
    def generate_frames():
        yield from map(Image.fromarray, make_frames(count=60))
        raise KeyboardInterrupt

    (tmp_path / "out.mp4").write_bytes(b"previous")
    with pytest.raises(KeyboardInterrupt):
        save_clip(generate_frames(), tmp_path / "out.mp4", overwrite=True)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"out.mp4": b"previous"}


@pytest.mark.parametrize("container_options", [None, {"live": "1"}])
def test_duration_limit_applies_with_and_without_a_header(tmp_path, container_options):
    path = write_video(tmp_path / "in.webm", make_frames(count=30), "libvpx-vp9", container_options=container_options)
    assert load_clip(path, max_duration=1.2).duration == pytest.approx(1.2)
    with pytest.raises(PhotoError, match="the limit is 1 s"):
        load_clip(path, max_duration=1)


def test_other_files_are_refused(tmp_path):
    write_video(tmp_path / "other.mp4", make_frames())
    (tmp_path / "playlist.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    Image.new("RGB", (8, 8)).save(tmp_path / "still.gif")
    for name, message in {"playlist.mp4": "not an MP4", "still.gif": "still image", "missing.mp4": "no such"}.items():
        with pytest.raises(PhotoError, match=message):
            load_clip(tmp_path / name)


def test_pickled_frame_does_not_contain_the_other_frames():
    frames = np.random.default_rng(0).integers(0, 255, (20, 32, 32, 3), np.uint8)
    assert len(pickle.dumps(next(iter(load_clip(frames))))) < 2 * frames[0].nbytes


@pytest.mark.parametrize("name", ["out.webm", "out.mkv", "out.gif", "out.webp"])
def test_ten_bit_clip_is_written_in_every_format(tmp_path, name):
    save_clip(load_clip(write_video(tmp_path / "in.mov", make_frames(), "libx265", "yuv420p10le")), tmp_path / name)
    assert compute_mean_error(load_clip(tmp_path / name), make_frames()) < 2
