"""`Editor`: the library's entry point. It validates arguments and delegates."""

import os

from mostgan.core.options import DetectorName, RasterizerName
from mostgan.editor.animation import Animator
from mostgan.editor.anonymization import Anonymizer
from mostgan.io.weights import resolve_weights_directory


class Editor(Animator, Anonymizer):
    """Holds the networks. It keeps no state about a photo, so threads can share one."""

    @classmethod
    def load(
        cls,
        weights: str | os.PathLike[str] | None = None,
        finder: DetectorName = "auto",
        rasterizer: RasterizerName = "numba",
        device: str = "auto",
    ) -> "Editor":
        """Load the bundled weights, those in a directory, or those of a Hub id such as "user/name"."""
        return cls(resolve_weights_directory(weights), finder, rasterizer, device)
