"""Build the Gradio app and launch it with private defaults."""

import os
import signal
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gradio as gr

from mostgan import Editor, MostGanError
from mostgan_app.api import Api
from mostgan_app.limits import (
    FILE_CACHE_CLEANUP_INTERVAL_SECONDS,
    FILE_CACHE_TTL_SECONDS,
    MAX_QUEUED_EVENT_COUNT,
    MAX_UPLOAD_FILE_SIZE,
    SESSION_TTL_SECONDS,
)
from mostgan_app.tabs.animate import AnimateTab
from mostgan_app.tabs.anonymize import AnonymizeTab
from mostgan_app.tabs.base import Tab
from mostgan_app.tabs.channel import PageChannel
from mostgan_app.tabs.edit import EditTab
from mostgan_app.tabs.sample import SampleTab
from mostgan_app.tabs.session import SessionStore
from mostgan_app.tabs.temporary_files import delete_expired_files, get_cache_directory
from mostgan_app.tabs.transfer import TransferTab
from mostgan_app.tabs.video import VideoTab
from mostgan_app.tabs.viewer import STATIC_DIRECTORY

if TYPE_CHECKING:
    from mostgan_app.tabs.train import TrainTab

_TAB_CLASSES: list[type[Tab[Any]]] = [EditTab, TransferTab, AnonymizeTab, AnimateTab, VideoTab, SampleTab]
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1")
_SCRIPT_FILENAMES = ("channel.js", "viewer.js")
_GRADIO_SESSION_CAPACITY = 64  # Gradio's sessions hold only copies of the components, and are recreated on demand
_TERMINATION_SIGNALS = [member for member in signal.Signals if member.name in ("SIGTERM", "SIGHUP")]


def _import_train_tab() -> "type[TrainTab]":
    """Import the Train tab, only on loopback: any client of that tab can read directories and start processes."""
    if os.environ.get("SPACE_ID"):
        raise MostGanError("--train is served only on loopback, and never on a Space, but SPACE_ID is set")
    server_name = os.environ.get("GRADIO_SERVER_NAME", "localhost")
    if server_name not in _LOOPBACK_HOSTS:
        raise MostGanError(f"--train is served only on loopback, but GRADIO_SERVER_NAME is {server_name!r}")
    project_root = Path(__file__).parents[1]
    if not (project_root / "train" / "job.py").is_file():
        raise MostGanError('--train needs a checkout, installed with: pip install -e ".[train]"')
    sys.path.insert(0, str(project_root))
    try:
        from mostgan_app.tabs.train import TrainTab
    except ModuleNotFoundError as error:
        raise MostGanError(f'--train needs {error.name}: pip install -e ".[train]"') from None
    return TrainTab


class App(gr.Blocks):
    """The Gradio app, and the sessions of its pages."""

    def __init__(self) -> None:
        self.cache_directory = get_cache_directory()  # first, because each block reads Gradio's cache path
        super().__init__(title="MOST-GAN", analytics_enabled=False)
        self.session_store = SessionStore(_TAB_CLASSES[0].label)
        self._closed_event = threading.Event()

    def delete_expired_data(self) -> None:
        """Delete idle sessions and old uploads periodically, until the app is closed."""
        while not self._closed_event.wait(FILE_CACHE_CLEANUP_INTERVAL_SECONDS):
            self.session_store.delete_idle_sessions(SESSION_TTL_SECONDS)
            delete_expired_files(self.cache_directory, FILE_CACHE_TTL_SECONDS)

    def close(self, verbose: bool = True) -> None:
        self._closed_event.set()
        self.session_store.delete_idle_sessions(0)  # cancels the jobs, whose threads would delay the exit
        super().close(verbose)


def build_app(editor: Editor, include_train_tab: bool = False) -> App:
    """Build the tabs and the API endpoints, which all use `editor`."""
    tabs: list[Tab[Any]] = []

    def load_weights(weights_directory: Path) -> None:
        api.editor = Editor.load(
            weights_directory, editor.requested_detector_name, editor.rasterizer, str(editor.device)
        )
        for tab in tabs:
            tab.editor = api.editor

    app = App()
    with app:
        gr.Markdown("## MOST-GAN\nEdit a portrait in 3D. Use photos of people who have agreed to it.")
        with gr.Tabs(selected=_TAB_CLASSES[0].label) as tab_group:
            for tab_class in _TAB_CLASSES:
                with gr.Tab(tab_class.label, id=tab_class.label):
                    tabs.append(tab_class(editor))
            if include_train_tab:
                with gr.Tab("Train", id="Train"):
                    train_tab_class = _import_train_tab()
                    train_tab_class(app, load_weights)
        PageChannel(app, tab_group, tabs, app.session_store)
        api = Api(editor)
    app.queue(max_size=MAX_QUEUED_EVENT_COUNT)
    return app


def serve_app(editor: Editor, port: int | None = None, block: bool = True, include_train_tab: bool = False) -> App:
    """Launch the app on `port`. It listens on loopback unless GRADIO_SERVER_NAME names another host."""
    app = build_app(editor, include_train_tab)
    if block and threading.current_thread() is threading.main_thread():
        _interrupt_on_termination()
    threading.Thread(target=app.delete_expired_data, daemon=True).start()
    scripts = ((STATIC_DIRECTORY / filename).read_text("utf-8") for filename in _SCRIPT_FILENAMES)
    try:
        app.launch(
            server_port=port,
            share=False if include_train_tab else None,
            prevent_thread_lock=not block,
            max_file_size=MAX_UPLOAD_FILE_SIZE,
            state_session_capacity=_GRADIO_SESSION_CAPACITY,
            run_history=False,
            enable_monitoring=False,
            ssr_mode=False,
            footer_links=["api"],
            theme=gr.themes.Default(font=["system-ui", "sans-serif"], font_mono=["monospace"]),  # no web fonts
            css_paths=STATIC_DIRECTORY / "app.css",
            head="<script>{}</script>".format("\n".join(scripts)),
        )
    finally:
        if block:
            app.close(verbose=False)
    return app


def _interrupt_on_termination() -> None:
    """Handle SIGTERM and SIGHUP like Ctrl+C, so that the exit handlers delete the uploads. `nohup` still applies."""
    for signal_number in _TERMINATION_SIGNALS:
        if signal.getsignal(signal_number) == signal.SIG_DFL:
            signal.signal(signal_number, signal.default_int_handler)
