"""Describe a preview as a function call, so that it is rendered only when its arguments change."""

import base64
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from PIL import Image

from mostgan import MostGanError
from mostgan.io.encoding import encode_pages
from mostgan_app.tabs.jobs import preview_activity

_DRAFT_SCALE, _BUSY_DRAFT_SCALE = 2 / 3, 1 / 2


@dataclass(frozen=True)
class RenderRequest:
    """The image `render_image(*arguments)`. It must depend only on `arguments`, which must be immutable.

    If `has_draft`, `render_image` also takes `refine`. The page then shows the unrefined draft until it is idle.
    With a `max_side`, it also takes that size in pixels, of which the draft has a fraction.
    """

    render_image: Callable[..., Image.Image]
    arguments: tuple[Any, ...]
    has_draft: bool = False
    max_side: int | None = None


class Preview:
    """The result of a `RenderRequest`: the data URL of an image, or else an error message."""

    def __init__(self, request: RenderRequest) -> None:
        self.request = request
        self.url: str | None = None
        self.error_message: str | None = None
        self.is_draft = request.has_draft
        self._render_image(refine=False)

    def refine_draft(self) -> None:
        """Replace the draft with the final image. Other threads may read this object meanwhile."""
        try:
            self._render_image(refine=True)
        finally:
            self.is_draft = False

    def _render_image(self, refine: bool) -> None:
        options: dict[str, Any] = {"refine": refine} if self.request.has_draft else {}
        is_draft = self.is_draft and not refine
        if max_side := self.request.max_side:
            draft_scale = _BUSY_DRAFT_SCALE if preview_activity.is_busy else _DRAFT_SCALE
            options["max_side"] = round(draft_scale * max_side) if is_draft else max_side
        try:
            image = self.request.render_image(*self.request.arguments, **options)
        except MostGanError as error:
            self.url, self.error_message, self.is_draft = None, str(error), False
        else:
            self.url = encode_data_url(image, "draft" if is_draft else "finished")


def encode_data_url(image: Image.Image, stage: str = "finished") -> str:
    """Return `image` as a JPEG, or as a PNG if it has alpha. `stage` labels the URL, for tests and benchmarks."""
    file_format = "png" if image.mode == "RGBA" else "jpeg"
    return (
        f"data:image/{file_format};stage={stage};base64,{base64.b64encode(encode_pages([image], file_format)).decode()}"
    )
