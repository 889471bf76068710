"""The server's end of the ordered channel between a page and its session. `static/channel.js` is the page's end.

Gradio's events cannot keep a page consistent: a listener drops or defers an event while its previous one is pending,
different listeners are unordered, and a late response overwrites newer input. The page therefore keeps one queue of
numbered actions, and has at most one request pending. The server applies each action once, then renders the view.
"""

import asyncio
import contextlib
import contextvars
import json
import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import gradio as gr
from gradio.blocks import Block
from gradio.components import Component

from mostgan import MostGanError
from mostgan_app.limits import MAX_QUEUED_EVENT_COUNT
from mostgan_app.tabs.base import Action, Tab, View, format_error, get_component_id
from mostgan_app.tabs.jobs import preview_activity
from mostgan_app.tabs.preview import Preview, RenderRequest
from mostgan_app.tabs.session import Session, SessionStore

_CANCEL_JOB_ACTION_ID = "cancel-job"
# Separate threads, so that no preview waits for an upload, a download or a refinement.
_preview_executor = ThreadPoolExecutor(4, "preview")
_slow_action_executor = ThreadPoolExecutor(2, "slow-action")
_refinement_executor = ThreadPoolExecutor(1, "refinement")
_logger = logging.getLogger(__name__)


class PageChannel:
    """Connects `tabs`, the children of `tab_group`, to the sessions in `store`. Create it after their components."""

    def __init__(self, app: gr.Blocks, tab_group: gr.Tabs, tabs: Sequence[Tab[Any]], store: SessionStore) -> None:
        self._tab_group = tab_group
        self._tabs = {tab.label: tab for tab in tabs}
        self._store = store
        self._pending_request_count = 0
        tab_group_id = get_component_id(tab_group)
        self._actions = {action_id: action for tab in tabs for action_id, action in tab.actions.items()} | {
            tab_group_id: Action(lambda session, label, _: setattr(session, "active_tab", str(label))),
            _CANCEL_JOB_ACTION_ID: Action(lambda session, *_: session.cancel_job()),
        }
        for container in tab_group.children:
            assert isinstance(container, gr.Tab)
            container.select(None, js=f"() => mostgan.changeControl('{tab_group_id}', {json.dumps(container.id)})")
        self._create_status_bar([tab_group, *(block for block in app.blocks.values() if isinstance(block, Component))])

    def _create_status_bar(self, outputs: list[Block]) -> None:
        """Create the component that sends the page's requests, and applies their responses to `outputs`."""

        # Gradio sets an attribute on each server function, which a bound method does not allow.
        async def synchronize_page(request: dict[str, Any]) -> dict[str, Any]:
            return await self.synchronize_page(request["page_id"], request["revision"], request["actions"])

        async def refine_previews(page_id: str) -> bool:
            if session := self._store.get_session(page_id):
                await _run_in_executor(_refinement_executor, _refine_previews, session)
            return True

        controls = {
            get_component_id(control): {"property": "value", "initialValue": control.value}
            for tab in self._tabs.values()
            for control in tab.controls
        }
        controls[get_component_id(self._tab_group)] = {"property": "selected", "initialValue": self._tab_group.selected}
        configuration = json.dumps({"outputIds": list(map(get_component_id, outputs)), "controls": controls})
        status_bar = gr.HTML(
            js_on_load=f"mostgan.connectChannel(element, server, () => trigger('submit'), {configuration})",
            server_functions=[synchronize_page, refine_previews],
            apply_default_css=False,
            elem_id="status-bar",
        )
        update_event = status_bar.submit(None, None, outputs, js="() => mostgan.takeUpdates()")
        for trigger in (update_event.success, update_event.failure):
            trigger(None, js="() => mostgan.finishUpdates()")

    async def synchronize_page(
        self, page_id: str, revision: int | None, actions: list[dict[str, Any]]
    ) -> dict[str, Any]:
        """Apply the `actions` that are new, and return the view. Repeating a request is harmless.

        `revision` is that of the last response that the page received, or None after a page load.
        """
        if self._pending_request_count >= MAX_QUEUED_EVENT_COUNT:
            return {"is_busy": True}
        session = self._store.get_session(page_id, create=revision is None)
        if session is None:
            return {"is_expired": True}
        actions = [action for action in actions if action["id"] in self._actions]
        is_slow = any(self._actions[action["id"]].is_slow for action in actions)
        activity = preview_activity.record_activity() if actions and not is_slow else contextlib.nullcontext()
        self._pending_request_count += 1
        try:
            async with session.lock:
                with activity:
                    executor = _slow_action_executor if is_slow else _preview_executor
                    return await _run_in_executor(executor, self._update_session, session, revision, actions)
        finally:
            self._pending_request_count -= 1

    def _update_session(self, session: Session, revision: int | None, actions: list[dict[str, Any]]) -> dict[str, Any]:
        if revision == session.revision or revision is None:
            session.notifications = []
        if revision != session.revision:  # the page has reloaded, or has missed a response
            session.sent_properties = {}
        pixel_count = session.count_pixels()
        with _report_errors(session):
            session.collect_job_result()
        for action in actions:
            if action["sequence_number"] > session.last_sequence_number:
                session.last_sequence_number = action["sequence_number"]
                with _report_errors(session):
                    self._actions[action["id"]].apply_event(session, action.get("value"), action["gesture_id"])
        if session.count_pixels() > pixel_count:
            self._store.enforce_pixel_limit()
        view: View = {self._tab_group: {"selected": session.active_tab}}
        images: dict[str, dict[str, Any]] = {}
        with _report_errors(session):
            if tab := self._tabs.get(session.active_tab):
                view |= tab.render_complete_view(session)
            images = _resolve_image_properties(session, view)
        session.revision += 1
        return {
            "revision": session.revision,
            "components": {get_component_id(block): view[block] for block in view if not isinstance(block, gr.HTML)},
            "images": images,
            "notifications": list(session.notifications),
            "job": session.job.get_status() if session.job else None,
            "has_draft": any(preview.is_draft for preview in session.previews.values()),
        }


def _resolve_image_properties(session: Session, view: View) -> dict[str, dict[str, Any]]:
    """Render the requests in `view`. Return the viewers' and image rows' properties that the page does not have."""
    previews, sent_properties = dict(session.previews), dict(session.sent_properties)
    changes: dict[str, dict[str, Any]] = {}
    for component, properties in view.items():
        if not isinstance(component, gr.HTML):
            continue
        element_id, values = str(component.elem_id), {"error": None} | properties
        for name, request in properties.items():
            preview = previews.pop((element_id, name), None)
            if isinstance(request, RenderRequest):
                preview = previews[element_id, name] = (
                    preview if preview and preview.request == request else Preview(request)
                )
                values[name], values["error"] = preview.url, values["error"] or preview.error_message
        changes[element_id] = {
            name: value for name, value in values.items() if sent_properties.get((element_id, name), ...) != value
        }
        sent_properties |= {(element_id, name): value for name, value in values.items()}
    session.previews, session.sent_properties = previews, sent_properties
    return changes


def _refine_previews(session: Session) -> None:
    """Refine the drafts of `session` without its lock. The page's next request returns those that are still current."""
    for preview in session.previews.values():
        if preview.is_draft:
            preview_activity.wait_until_idle()
            if preview in session.previews.values():
                preview.refine_draft()


@contextlib.contextmanager
def _report_errors(session: Session) -> Iterator[None]:
    """Show any exception on the page, which would otherwise repeat its request indefinitely."""
    try:
        yield
    except (MostGanError, OSError) as error:
        session.show_message(format_error(error), is_error=True)
    except gr.Error as error:
        session.show_message(error.message, is_error=True)
    except Exception as error:
        _logger.exception("a handler of the %s tab failed", session.active_tab)
        session.show_message(f"Internal error ({type(error).__name__}). The server's log has details.", is_error=True)


async def _run_in_executor(executor: ThreadPoolExecutor, function: Callable[..., Any], *arguments: Any) -> Any:
    context = contextvars.copy_context()
    return await asyncio.wrap_future(executor.submit(context.run, function, *arguments))
