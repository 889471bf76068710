"""Report the progress of a pass over a clip."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from mostgan.io.clip import Clip, TimedFrame

#: Receives the name of a pass, the frames done and their total, before each frame. An exception cancels the work.
ProgressCallback = Callable[[str, int, int], object]


ItemT = TypeVar("ItemT")


def report_progress(
    items: Iterable[ItemT], pass_name: str, total: int, progress: ProgressCallback | None
) -> Iterator[ItemT]:
    for index, item in enumerate(items):
        if progress:
            progress(pass_name, index, total)
        yield item


def decode_with_progress(clip: Clip, pass_name: str, progress: ProgressCallback | None) -> Iterator[TimedFrame]:
    return report_progress(clip.decode_frames(), pass_name, clip.frame_count, progress)
