"""The components that show images. `static/viewer.js` draws them, and lists their properties."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gradio as gr

STATIC_DIRECTORY = Path(__file__).with_name("static")
HIGHLIGHT_COLOR = "#f97316"

Box = tuple[float, float, float, float]  # x, y, width and height in a photo's pixels


def create_viewer(element_id: str, css_classes: str = "") -> gr.HTML:
    """Create an image with outlines, which reports clicks and drags. It is hidden while it has no image or text."""
    return _create_script_component("mountViewer", element_id, f"viewer {css_classes}")


def create_image_row(element_id: str, css_classes: str = "") -> gr.HTML:
    """Create a row of image buttons. A click reports the `value` of one of its `items`."""
    return _create_script_component("mountImageRow", element_id, f"image-row {css_classes}")


def _create_script_component(function_name: str, element_id: str, css_classes: str) -> gr.HTML:
    return gr.HTML(
        js_on_load=f"mostgan.{function_name}(element, '{element_id}')",
        apply_default_css=False,
        elem_id=element_id,
        elem_classes=css_classes.split(),
    )


def expand_box(box: Sequence[float], margin_fraction: float) -> Box:
    """Return `box` with `margin_fraction` of its size added on each side."""
    x, y, width, height = map(float, box)
    scale = 1 + 2 * margin_fraction
    return x - margin_fraction * width, y - margin_fraction * height, scale * width, scale * height


def describe_outline(box: Box, color: str = HIGHLIGHT_COLOR, is_dashed: bool = False) -> dict[str, Any]:
    """Return an element of a viewer's `outlines`."""
    return {"box": box, "color": color, "style": "dashed" if is_dashed else "solid"}
