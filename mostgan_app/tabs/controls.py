"""The Edit tab's controls, and the conversion between their values and an `Edit`."""

import re
from typing import Any

import gradio as gr
from gradio.components import Component
from PIL import ImageColor

from mostgan.core.actions import ACTIONS, EXPRESSION_PRESETS, NEUTRAL_EXPRESSION
from mostgan.core.edit import EDIT_RANGES, EXPRESSION_RANGE, LIGHT_PRESETS, Edit
from mostgan.core.options import IMAGE_FORMATS
from mostgan_app.tabs.base import View

_ORIGINAL_LIGHT_LABEL = "the photo's own"
_ANGLE_FIELDS = ("yaw", "pitch", "roll")
#: The control values that represent None in these `Edit` fields. In every other field, 0 does.
_UNSET_CONTROL_VALUES = {"light_preset": _ORIGINAL_LIGHT_LABEL, "light_distance": EDIT_RANGES["light_distance"][1]}


def format_slider_label(name: str) -> str:
    return name.replace("_", " ").capitalize()


def create_format_dropdown() -> gr.Dropdown:
    """Create the choice of a download's format, for a row of buttons."""
    return gr.Dropdown(
        list(IMAGE_FORMATS), value="png", label="Download as", container=False, filterable=False, scale=0, min_width=90
    )


def create_expression_sliders(names: list[str], element_id_prefix: str = "") -> dict[str, gr.Slider]:
    """Create a row with one slider per expression or action in `names`, and return the sliders by name."""
    sliders = {}
    with gr.Row():
        for name in names:
            limits = (0, 1) if name == NEUTRAL_EXPRESSION else EXPRESSION_RANGE
            sliders[name] = gr.Slider(
                *limits,
                value=0,
                step=0.05,
                label=format_slider_label(name),
                min_width=210,
                elem_id=element_id_prefix + name,
            )
    return sliders


class EditControls:
    """The components that define an `Edit`, keyed by field name or expression name."""

    def __init__(self) -> None:
        self.components_by_name: dict[str, Component] = {}
        with gr.Tab("Pose"):
            self._add_slider("yaw", "Turn left or right", step=1)
            self._add_slider("pitch", "Look down or up", step=1)
            self._add_slider("roll", "Tilt", step=1)
            self.frontalize_button = gr.Button("Face the camera")
            self._add_slider("frontal", "Face the camera first", step=0.05)
            self.components_by_name["look_at_camera"] = gr.Checkbox(False, label="Look at the camera")
            self._add_slider("gaze_yaw", "Eyes left or right", step=1)
            self._add_slider("gaze_pitch", "Eyes down or up", step=1)
            self.components_by_name["absolute"] = gr.Checkbox(False, label="Angles are targets, not changes")
        with gr.Tab("Expression"):
            self.components_by_name |= create_expression_sliders([NEUTRAL_EXPRESSION, *EXPRESSION_PRESETS])
        with gr.Tab("Light"):
            self.components_by_name["light_preset"] = gr.Radio(
                [_ORIGINAL_LIGHT_LABEL, *LIGHT_PRESETS], value=_ORIGINAL_LIGHT_LABEL, label="Light"
            )
            self._add_slider("light_fill", "Fill the shadows", step=0.05)
            self._add_slider("light_azimuth", "Move it left or right", step=1)
            self._add_slider("light_elevation", "Move it down or up", step=1)
            self._add_slider("light_rotation", "Rotate the photo's light", step=1)
            self._add_slider("light_strength", "Strength", step=0.05)
            self._add_slider("light_specular", "Shine", step=0.05)
            self._add_slider("light_distance", "Distance in cm (a point light below 500)", step=5)
            self.components_by_name["light_color"] = gr.ColorPicker("#ffffff", label="Color", elem_id="light_color")
        with gr.Tab("All 52 actions"):
            self.components_by_name |= create_expression_sliders(list(ACTIONS))
        self._add_slider("detail", "Detail from the photo (0 is the face that the networks draw)", step=0.05)

    def _add_slider(self, name: str, label: str, step: float) -> None:
        self.components_by_name[name] = gr.Slider(
            *EDIT_RANGES[name], value=_get_control_value(Edit(), name), step=step, label=label, elem_id=name
        )

    def render_view(self, edit: Edit) -> View:
        """Return the value of each component that represents `edit`."""
        return {
            component: {"value": _get_control_value(edit, name)} for name, component in self.components_by_name.items()
        }


def update_edit(edit: Edit, values: dict[str, Any]) -> Edit:
    """Return `edit` with the `values` of some controls, by name. Other fields keep their exact values."""
    fields = dict(vars(edit))
    expression = dict(edit.expression)
    for name, value in values.items():
        if name not in fields:
            expression[name] = value
        elif name == "light_color":
            fields[name] = _to_hex_color(value) or edit.light_color
        else:
            fields[name] = value
    if values.get("absolute"):  # the pose sliders become target angles, even at zero
        fields |= {name: fields[name] or 0 for name in _ANGLE_FIELDS}
    if not fields["absolute"]:  # a relative angle of zero is equivalent to None
        fields |= {name: None for name in EDIT_RANGES if fields[name] == 0 and getattr(Edit, name) is None}
    fields |= {name: None for name, unset_value in _UNSET_CONTROL_VALUES.items() if fields[name] == unset_value}
    fields["expression"] = {name: amount for name, amount in expression.items() if amount}
    return Edit(**fields)


def _get_control_value(edit: Edit, name: str) -> Any:
    value = vars(edit).get(name, edit.expression.get(name))
    return _UNSET_CONTROL_VALUES.get(name, 0) if value is None else value


def _to_hex_color(color: str) -> str | None:
    """Convert `color` to #rrggbb, or to None if it is incomplete.

    Gradio's picker returns typed text verbatim, and otherwise rgba(r, g, b, a) with fractional channels.
    """
    try:
        channels = ImageColor.getrgb(re.sub(r"\d*\.\d+(?:e-\d+)?", lambda match: str(round(float(match[0]))), color))
    except ValueError:
        return None
    return "#" + "".join(f"{min(channel, 255):02x}" for channel in channels[:3])
