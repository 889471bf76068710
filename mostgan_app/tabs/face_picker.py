"""Select a face in a photo by clicking it, for the Edit, Transfer and Animate tabs."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from PIL import Image

from mostgan import Editor, Portrait
from mostgan.io.image import ImageSource, Photo
from mostgan_app.tabs.preview import RenderRequest
from mostgan_app.tabs.session import OpenPhoto, Session
from mostgan_app.tabs.viewer import describe_outline, expand_box

_THUMBNAIL_MAX_SIDE_PX = 480
_OUTLINE_MARGIN_FRACTION = 0.25  # of the face's box


@dataclass(frozen=True)
class FaceSelection:
    """An analyzed photo and the index of its selected face."""

    photo: OpenPhoto
    face_index: int = 0

    @classmethod
    def from_image(cls, editor: Editor, session: Session, image: ImageSource, stem: str) -> "FaceSelection":
        """Analyze `image` and select its largest face. Raise `NoFaceError` if it has none."""
        portrait = editor.analyze(image)
        editor.detail(portrait)
        return cls(session.add_portrait(portrait, stem))

    @classmethod
    def from_file(cls, editor: Editor, session: Session, photo_path: str) -> "FaceSelection":
        return cls.from_image(editor, session, photo_path, Path(photo_path).stem)

    @property
    def portrait(self) -> Portrait:
        return self.photo.portrait

    def select_clicked_face(self, click: dict[str, Any]) -> "FaceSelection":
        """Return the selection of the face nearest to a viewer's `click`, unless that was on another photo."""
        if click["key"] != self.photo.key:
            return self
        return replace(self, face_index=self.portrait.find_nearest_face(*click["position"]))

    def describe_photo(self) -> dict[str, Any]:
        """Return the properties of a viewer of the whole photo. The selected face is outlined if there are several."""
        faces = self.portrait.faces
        outline = describe_outline(expand_box(faces[self.face_index].box, _OUTLINE_MARGIN_FRACTION))
        return {
            "key": self.photo.key,
            "region": (0, 0, *self.portrait.photo.size),
            "outlines": [outline] if len(faces) > 1 else [],
        }


def describe_thumbnail(selection: FaceSelection | None) -> dict[str, Any]:
    """Return the properties of a viewer in which a face is selected."""
    if selection is None:
        return {"image": None}
    return selection.describe_photo() | {"image": RenderRequest(_render_thumbnail, (selection.portrait.photo,))}


def _render_thumbnail(photo: Photo) -> Image.Image:
    return photo.downscale_to_fit(_THUMBNAIL_MAX_SIDE_PX).to_pil_image()
