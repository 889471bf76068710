"""The Sample tab's controls, and the conversion of their values to a `Control`."""

from typing import Any

import gradio as gr
from gradio.components import Component

from cgof import SHAPES, Control
from cgof.control import CONTROL_RANGES, SHAPE_CONTROL_RANGE
from mostgan.core.actions import ACTIONS, EXPRESSION_PRESETS, EXPRESSIONS, NEUTRAL_EXPRESSION
from mostgan_app.tabs.controls import create_expression_sliders, format_slider_label

_ELEMENT_ID_PREFIX = "sample-"
_LAMP_CONTROL_NAME = "use_lamp"
_LIGHT_ANGLE_FIELDS = ("light_azimuth", "light_elevation")


class SampleControls:
    """The components that define a `Control`, keyed by field, expression or shape name."""

    def __init__(self) -> None:
        self.components_by_name: dict[str, Component] = {}
        with gr.Tab("Pose"):
            self._add_slider("yaw", "Turn left or right", step=1)
            self._add_slider("pitch", "Look down or up", step=1)
            self._add_slider("roll", "Tilt left or right", step=1)
        with gr.Tab("Expression"):
            gr.Markdown("Amounts above 1 go beyond any expression in the training photos.")
            expression_names = [NEUTRAL_EXPRESSION, *EXPRESSION_PRESETS]
            self.components_by_name |= create_expression_sliders(expression_names, _ELEMENT_ID_PREFIX)
            with gr.Accordion("All 52 actions", open=False):
                self.components_by_name |= create_expression_sliders(list(ACTIONS), _ELEMENT_ID_PREFIX)
        with gr.Tab("Shape"), gr.Row():
            self.components_by_name |= {
                name: gr.Slider(*SHAPE_CONTROL_RANGE, value=0, step=0.1, label=format_slider_label(name), min_width=210)
                for name in SHAPES
            }
        with gr.Tab("Light"):
            self.components_by_name[_LAMP_CONTROL_NAME] = gr.Checkbox(False, label="Use a lamp, even straight ahead")
            self._add_slider("light_azimuth", "Lamp left or right", step=1)
            self._add_slider("light_elevation", "Lamp down or up", step=1)
            self._add_slider("light_strength", "Strength", step=0.05)

    def _add_slider(self, name: str, label: str, step: float) -> None:
        default = getattr(Control, name) or 0
        self.components_by_name[name] = gr.Slider(
            *CONTROL_RANGES[name], value=default, step=step, label=label, elem_id=_ELEMENT_ID_PREFIX + name
        )


def build_control(values: dict[str, Any]) -> Control:
    """Return the `Control` for `values`, those of the controls that the user has changed, by name."""
    fields = {name: value for name, value in values.items() if name in CONTROL_RANGES}
    angles = {name: fields.get(name, 0) for name in _LIGHT_ANGLE_FIELDS}
    fields |= angles if values.get(_LAMP_CONTROL_NAME) or any(angles.values()) else dict.fromkeys(angles)
    return Control(
        expression={name: values[name] for name in EXPRESSIONS if values.get(name)},
        shape={name: values[name] for name in SHAPES if values.get(name)},
        **fields,
    )
