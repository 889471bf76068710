"""The base class of the tabs.

A tab registers handlers that change its state, and `render_view` maps that state to the components. The page applies
every action exactly once and in order (see `channel.py`), so controls, preview and download always agree.
"""

import functools
import json
from collections.abc import Callable
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import gradio as gr
from gradio.blocks import Block
from gradio.components import Component

from cgof import Generator
from mostgan import Editor, MostGanError
from mostgan_app.tabs.session import Session
from mostgan_app.tabs.temporary_files import get_upload_path

EDITOR_QUEUE_ID = "editor"  # serializes the API's endpoints

#: The properties of components, as the browser holds them. A viewer's may be `RenderRequest`s.
View = dict[Block, dict[str, Any]]
StateT = TypeVar("StateT")


@dataclass(frozen=True)
class Event(Generic[StateT]):
    """The argument of a handler."""

    session: Session
    state: StateT
    value: Any  # of the control, the uploaded path or paths, or the click or drag on an image
    gesture_id: str  # shared by the events of one drag, or of typing in one field


class Action(NamedTuple):
    apply_event: Callable[[Session, Any, str], None]  # takes the browser's value and the gesture ID
    is_slow: bool = False  # it analyzes a photo or renders at full size, so it does not use a preview's thread


class Tab(Generic[StateT]):
    """A tab whose constructor creates components and registers handlers.

    A handler raises `MostGanError` before it changes the state. Work of more than a few seconds belongs in
    `Session.start_job`.
    """

    label: ClassVar[str]
    state_class: type[StateT]  # constructed without arguments

    def __init__(self, editor: Editor) -> None:
        self.editor = editor
        self.actions: dict[str, Action] = {}  # by action ID
        self.controls: list[Component] = []
        self._setting_fields: dict[Component, str] = {}
        self._file_inputs: list[Component] = []

    def render_view(self, state: StateT, session: Session) -> View:
        """Return the properties that depend on `state`, always with the same keys. It must be fast, and not raise."""
        raise NotImplementedError

    def render_complete_view(self, session: Session) -> View:
        """Return `render_view` with the values of the settings, and with every file input emptied."""
        state = session.get_state(self.state_class)
        view = self.render_view(state, session)
        values = {component: getattr(state, name) for component, name in self._setting_fields.items()}
        for component, value in (values | dict.fromkeys(self._file_inputs)).items():
            view[component] = view.get(component, {}) | {"value": value}
        return view

    def register_button(
        self, button: gr.Button, handler: Callable[[Event[StateT]], None], is_slow: bool = False
    ) -> None:
        action_id = self._add_action(get_component_id(button), handler, is_slow)
        button.click(None, js=f"() => mostgan.sendAction({action_id})")

    def register_upload(self, component: Component, handler: Callable[[Event[StateT]], None]) -> None:
        """Register `handler` for a file input or a webcam. The event's value is a path, or a list of paths."""

        def parse_paths(value: Any) -> str | list[str]:
            return list(map(get_upload_path, value)) if isinstance(value, list) else get_upload_path(value)

        action_id = self._add_action(get_component_id(component), handler, True, parse_paths)
        trigger = component.input if isinstance(component, gr.Image) else component.upload  # type: ignore[attr-defined]
        trigger(None, component, js=f"(value) => mostgan.sendUpload({action_id}, value)")
        self._file_inputs.append(component)

    def register_control(self, component: Component, handler: Callable[[Event[StateT]], None]) -> None:
        """Register `handler` for the user's changes to `component`. `render_view` must return its value."""
        parse_value = functools.partial(_parse_control_value, component)
        action_id = self._add_action(get_component_id(component), handler, False, parse_value)
        # Not `input`, which a slider's reset button and a typed color do not trigger.
        component.change(None, component, js=f"(value) => mostgan.changeControl({action_id}, value)")  # type: ignore[attr-defined]
        self.controls.append(component)

    def register_setting(self, component: Component, field_name: str) -> None:
        """Bind the value of `component` to the state's field `field_name`, in both directions."""
        self.register_control(component, lambda event: setattr(event.state, field_name, event.value))
        self._setting_fields[component] = field_name

    def register_image_event(
        self, component: gr.HTML, event_name: str, handler: Callable[[Event[StateT]], None], is_slow: bool = False
    ) -> None:
        """Register `handler` for a "click" or a "drag" on a viewer, or for a "click" in an image row."""
        self._add_action(f"{component.elem_id}:{event_name}", handler, is_slow)

    def _add_action(
        self,
        action_id: str,
        handler: Callable[[Event[StateT]], None],
        is_slow: bool,
        parse_value: Callable[[Any], Any] = lambda value: value,
    ) -> str:
        """Return `action_id` as a JavaScript literal."""

        def apply_event(session: Session, value: Any, gesture_id: str) -> None:
            handler(Event(session, session.get_state(self.state_class), parse_value(value), gesture_id))

        self.actions[action_id] = Action(apply_event, is_slow)
        return json.dumps(action_id)


def get_component_id(component: Block) -> str:
    return str(component._id)


def describe_visibility(is_visible: object) -> dict[str, Any]:
    """Return the property that shows or hides a component. It stays mounted, so that it misses no update."""
    return {"visible": True if is_visible else "hidden"}


def _parse_control_value(component: Component, value: Any) -> Any:
    if isinstance(component, gr.Slider):  # its text field accepts any number
        return min(max(value, component.minimum), component.maximum)
    return component.preprocess(value)


def format_error(error: MostGanError | OSError) -> str:
    return f"the server could not write or read a file: {error.strerror}" if isinstance(error, OSError) else str(error)


def wrap_errors(handler: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a Gradio event's `handler` so that a `MostGanError` or an `OSError` is displayed as plain text."""

    @functools.wraps(handler)
    def call_handler(*arguments: Any) -> Any:
        try:
            return handler(*arguments)
        except (MostGanError, OSError) as error:
            message = format_error(error)
        raise gr.Error(escape(message), print_exception=False)

    return call_handler


@functools.lru_cache(1)
def _load_generator(weights_directory: Path, device: str) -> Generator:
    return Generator.load(weights_directory, device)


def get_generator(editor: Editor) -> Generator:
    """Return the generator for `editor`. It loads lazily, so that weights without cGOF still serve the other tabs."""
    return _load_generator(editor.weights_directory, str(editor.device))
