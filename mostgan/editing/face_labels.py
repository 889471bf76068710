"""Draw each face's box and index on a photo."""

from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

from mostgan.face import Face
from mostgan.io.image import Photo
from mostgan.io.provenance import SOURCE_TYPE_KEY

_LABEL_COLOR, _TEXT_COLOR = (255, 214, 0), (0, 0, 0)
_MIN_FONT_SIZE_PX, _FONT_SIZE_FRACTION = 14, 0.22  # of the box's height
_LINE_WIDTH_FRACTION = 0.1  # of the font size


def draw_face_labels(photo: Photo, faces: Sequence[Face], max_side: int | None) -> Image.Image:
    """Return `photo`, at most `max_side` pixels long, with a numbered box around each of `faces`."""
    preview = photo.downscale_to_fit(max_side)
    image, scale = Photo(preview.to_rgb(), photo.icc_profile).to_pil_image(), preview.size[0] / photo.size[0]
    image.info[SOURCE_TYPE_KEY] = None  # nothing in it is synthetic
    draw = ImageDraw.Draw(image)
    for index, face in enumerate(faces):
        left, top, width, height = (scale * value for value in face.box)
        font_size = max(_MIN_FONT_SIZE_PX, round(_FONT_SIZE_FRACTION * height))
        line_width, font = round(_LINE_WIDTH_FRACTION * font_size), ImageFont.load_default(font_size)
        draw.rectangle((left, top, left + width, top + height), outline=_LABEL_COLOR, width=line_width)
        label_top, label_width = max(top - font_size, 0), font.getlength(str(index)) + 4 * line_width
        draw.rectangle((left, label_top, left + label_width, label_top + font_size), _LABEL_COLOR)
        draw.text((left + label_width / 2, label_top + font_size / 2), str(index), _TEXT_COLOR, font, "mm")
    return image
