"""Show a clip or a 3D model."""

from typing import Any

import gradio as gr

from mostgan_app.tabs.base import View, describe_visibility
from mostgan_app.tabs.temporary_files import OutputFile
from mostgan_app.tabs.viewer import create_viewer


class MediaViewer:
    """One component for each file type. Only the one that shows a file is visible, or else `placeholder`."""

    def __init__(self, element_id: str, height: str | int, placeholder: str = "") -> None:
        self._placeholder, self._placeholder_viewer = placeholder, create_viewer(f"{element_id}-placeholder")
        options: dict[str, Any] = {"show_label": False, "height": height, "interactive": False, "visible": "hidden"}
        self._components_by_suffix = {
            ".mp4": gr.Video(autoplay=True, loop=True, buttons=[], elem_id=element_id, **options),
            ".gif": gr.Image(buttons=[], elem_id=f"{element_id}-gif", **options),
            ".glb": gr.Model3D(elem_id=f"{element_id}-model", **options),
        }

    def render_view(self, file: OutputFile | None) -> View:
        view: View = {self._placeholder_viewer: {"text": "" if file else self._placeholder}}
        for suffix, component in self._components_by_suffix.items():
            value = file.to_file_data() if file and file.path.suffix == suffix else None
            view[component] = {"value": value} | describe_visibility(value)
        return view
