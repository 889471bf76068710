"""Named indices of the 478 landmarks, in MediaPipe's numbering.

"Right" and "left" are the subject's, so the right eye is on the image's left.
"""

from typing import NamedTuple

LANDMARK_COUNT = 478
FOREHEAD_INDEX, CHIN_INDEX, NOSE_TIP_INDEX, NOSE_BRIDGE_INDEX = 10, 152, 1, 168


class OpeningContour(NamedTuple):
    """The two edges of an eye or of the mouth. Both run left to right in the image, from corner to corner."""

    upper: list[int]
    lower: list[int]

    @property
    def loop(self) -> list[int]:
        """The closed contour, clockwise, with each corner once."""
        return self.upper + self.lower[-2:0:-1]


EYE_CONTOURS = (
    OpeningContour([33, 246, 161, 160, 159, 158, 157, 173, 133], [33, 7, 163, 144, 145, 153, 154, 155, 133]),
    OpeningContour([362, 398, 384, 385, 386, 387, 388, 466, 263], [362, 382, 381, 380, 374, 373, 390, 249, 263]),
)
EYE_INDICES = [index for eye in EYE_CONTOURS for index in eye.loop]
INNER_LIP_CONTOUR = OpeningContour(
    [78, 191, 80, 81, 82, 13, 312, 311, 310, 415, 308], [78, 95, 88, 178, 87, 14, 317, 402, 318, 324, 308]
)
OUTER_LIP_CONTOUR = OpeningContour(
    [61, 185, 40, 39, 37, 0, 267, 269, 270, 409, 291], [61, 146, 91, 181, 84, 17, 314, 405, 321, 375, 291]
)
OPENING_CONTOURS = (*EYE_CONTOURS, INNER_LIP_CONTOUR)
BROW_INDICES = ([70, 63, 105, 66, 107, 55, 65, 52, 53, 46], [300, 293, 334, 296, 336, 285, 295, 282, 283, 276])
IRIS_INDICES = ([468, 469, 470, 471, 472], [473, 474, 475, 476, 477])  # the center, then four on the edge
IRIS_CENTER_INDICES = [iris[0] for iris in IRIS_INDICES]
FACE_OVAL_INDICES = [
    10, 338, 297, 332, 284, 251, 389, 356, 454, 323, 361, 288, 397, 365, 379, 378, 400, 377,
    152, 148, 176, 149, 150, 136, 172, 58, 132, 93, 234, 127, 162, 21, 54, 103, 67, 109,
]  # fmt: skip
EYE_CORNER_INDICES = [33, 263]
