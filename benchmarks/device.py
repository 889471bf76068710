"""Time refined frames on a device, and print a Markdown table. It needs no test photos or evaluators.

python -m benchmarks.device [--device cuda]
"""

import argparse
import functools
from collections.abc import Callable, Iterator

from PIL import Image
from skimage.data import astronaut

from benchmarks.metrics import Metric, print_metrics
from benchmarks.timing import measure_slider_latency_ms, measure_warm_median_ms
from cgof import Control, Generator
from mostgan import Edit, Editor
from mostgan.runtime.devices import GPU_BATCH_FRAME_COUNT

_FRAME_SIZE_PX = 512
_CLOSEUP_BOX = (100, 0, 356, 256)
_CLIP_FRAME_COUNT = 2 * GPU_BATCH_FRAME_COUNT
_MAX_LATENCY_MS, _MIN_FRAMES_PER_SECOND = 5, 500


def measure_device_speed(editor: Editor, generator: Generator) -> Iterator[Metric]:
    """Every time includes the download of the frames, which waits for the device."""
    portrait = editor.analyze(Image.fromarray(astronaut()).crop(_CLOSEUP_BOX).resize((_FRAME_SIZE_PX,) * 2))
    person = generator.person(0)

    def render_edit(max_yaw: float, value: float) -> object:
        edit = Edit(yaw=max_yaw * value, expression={"grin": value}, light_azimuth=50 * value)
        return editor.edit(portrait, edit)

    sliders: dict[str, Callable[[float], object]] = {
        "An edit of expression, light and yaw to 20°": functools.partial(render_edit, 20),
        "The same with yaw to 75°": functools.partial(render_edit, 75),
        "A cGOF frame": lambda value: generator.render(person, Control(yaw=30 * value)),
    }
    for name, slider in sliders.items():
        yield Metric(f"{name} (ms)", measure_slider_latency_ms([slider]), f"<= {_MAX_LATENCY_MS}")
    clips = {
        "A turntable of a photo": lambda: list(editor.animate(portrait, frames=_CLIP_FRAME_COUNT)),
        "A turntable of cGOF": lambda: list(generator.turntable(person, frames=_CLIP_FRAME_COUNT)),
    }
    for name, clip in clips.items():
        frame_rate = 1000 * _CLIP_FRAME_COUNT / measure_warm_median_ms([clip])
        yield Metric(f"{name} (frames a second)", frame_rate, f">= {_MIN_FRAMES_PER_SECOND}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="cuda")
    device = parser.parse_args().device
    print_metrics(measure_device_speed(Editor.load(finder="bundled", device=device), Generator.load(device=device)))


if __name__ == "__main__":
    main()
