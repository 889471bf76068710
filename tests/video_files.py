"""Write video files as cameras and editors do, and read them back without the product's code."""

from fractions import Fraction

import av
import numpy as np

AUDIO_RATE_HZ = 48_000
TIME_BASE = Fraction(1, 600)


def write_video(
    path, frames, codec="libx264", pix_fmt="yuv420p", ticks=None, audio_codec=None, click_seconds=0.2, rotation=0,
    hflip=False, tags=None, color_tags=None, container_options=None, has_cover=False,
):  # fmt: skip
    """`ticks` are the timestamps in `TIME_BASE`, 25 per second by default. The audio is silent except for a click."""
    ticks = [24 * index for index in range(len(frames))] if ticks is None else ticks
    with av.open(str(path), "w", container_options=container_options) as output:
        output.metadata.update(tags or {})
        options = {"libx265": {"x265-params": "log-level=none"}, "libvpx-vp9": {"b": "0"}}.get(codec, {})
        stream = output.add_stream(codec, 25, {"crf": "12", **options})
        context = stream.codec_context
        (context.height, context.width), context.pix_fmt = np.shape(frames[0])[:2], pix_fmt
        context.time_base = stream.time_base = TIME_BASE
        for name, value in (color_tags or {}).items():
            setattr(context, name, value)
        if rotation or hflip:
            stream.set_display_rotation(rotation, hflip)
        audio = output.add_stream(audio_codec, AUDIO_RATE_HZ, layout="mono") if audio_codec else None
        if has_cover:
            cover = output.add_stream("mjpeg", width=32, height=32, pix_fmt="yuvj420p")
            cover.disposition = av.stream.Disposition.attached_pic.value
            output.mux(cover.encode(av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8))) + cover.encode())
        for tick, pixels in zip(ticks, map(np.asarray, frames), strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb48le" if pixels.dtype == np.uint16 else "rgb24")
            frame = frame.reformat(
                format=pix_fmt, dst_colorspace=context.colorspace, dst_color_range=context.color_range or 1
            )
            frame.pts, frame.time_base = tick, TIME_BASE
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
        if audio:
            samples = np.zeros((1, round((ticks[-1] + 24) * TIME_BASE * AUDIO_RATE_HZ)), np.float32)
            samples[0, round(click_seconds * AUDIO_RATE_HZ) :][:48] = 0.8
            frame = av.AudioFrame.from_ndarray(samples, "flt", "mono")
            frame.sample_rate, frame.pts = AUDIO_RATE_HZ, 0
            output.mux(audio.encode(frame) + audio.encode())
    return path


def read_timestamps(path):
    with av.open(str(path)) as container:
        return [frame.time for frame in container.decode(video=0)]


def list_stream_types(path):
    with av.open(str(path)) as container:
        return [stream.type for stream in container.streams]


def find_click_seconds(path):
    """Return the time of the first loud sample."""
    with av.open(str(path)) as container:
        for frame in container.decode(audio=0):
            samples = frame.to_ndarray()[0]
            if (
                is_loud := abs(samples / (1 if samples.dtype.kind == "f" else np.iinfo(samples.dtype).max)) > 0.3
            ).any():
                return frame.time + is_loud.argmax() / frame.sample_rate
