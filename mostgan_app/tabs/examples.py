"""The example photos: a public-domain portrait, and samples of cGOF."""

import functools
from importlib import resources
from pathlib import Path
from typing import Any

from mostgan.core.validation import validate_name
from mostgan.io.image import load_photo
from mostgan_app.tabs.preview import encode_data_url
from mostgan_app.tabs.viewer import STATIC_DIRECTORY

EXAMPLE_PHOTO_PATHS = {
    "astronaut": Path(str(resources.files("skimage") / "data" / "astronaut.png")),  # NASA
    **{name: STATIC_DIRECTORY / f"{name}.jpg" for name in ("sample-1", "sample-2", "sample-3", "sample-pair")},
}
_THUMBNAIL_MAX_SIDE_PX = 192


def get_example_path(name: str) -> str:
    validate_name("example", name, tuple(EXAMPLE_PHOTO_PATHS))
    return str(EXAMPLE_PHOTO_PATHS[name])


@functools.cache
def list_example_items() -> list[dict[str, Any]]:
    """Return the `items` of an image row. Their values are the arguments of `get_example_path`."""
    return [
        {
            "url": encode_data_url(load_photo(path).downscale_to_fit(_THUMBNAIL_MAX_SIDE_PX).to_pil_image()),
            "label": f"Example: {name}",
            "value": name,
        }
        for name, path in EXAMPLE_PHOTO_PATHS.items()
    ]
