"""Recognize a false track on a person's torso, where the detector takes clothes or clasped hands for a face."""

import cmath
import math
from dataclasses import dataclass

from mostgan.video.boxes import FaceBox

#: The torso's extent from the center of the face, along the face's axes and in its heights.
_TORSO_HALF_WIDTH, _TORSO_TOP, _TORSO_BOTTOM = 1.3, 0.5, 3.0
_MIN_HEIGHT_RATIO = 0.8  # over the face's height; a smaller box may be a child in the person's arms
_MIN_SIDEWAYS_RADIANS = math.radians(60)


@dataclass
class TorsoEvidence:
    """What the detections of one track, none of them a clear face, have in common with a torso."""

    detection_count: int = 0
    torso_count: int = 0
    was_sideways: bool = False  # a hidden face in front of someone's chest is upright

    @property
    def is_torso(self) -> bool:
        return self.was_sideways and 2 * self.torso_count > self.detection_count

    def add_detection(self, box: FaceBox, clear_faces: list[FaceBox]) -> bool:
        """Record the track's next `box`, and return whether it lies on the torso of one of `clear_faces`."""
        owners = [face for face in clear_faces if _lies_on_torso(box, face)]
        self.detection_count += 1
        self.torso_count += bool(owners)
        self.was_sideways |= any(
            abs(math.remainder(box.angle - face.angle, math.tau)) > _MIN_SIDEWAYS_RADIANS for face in owners
        )
        return bool(owners)


def _lies_on_torso(box: FaceBox, face: FaceBox) -> bool:
    offset = (box.center - face.center) / cmath.rect(face.height, face.angle)
    is_below = abs(offset.real) < _TORSO_HALF_WIDTH and _TORSO_TOP < offset.imag < _TORSO_BOTTOM
    return is_below and box.height >= _MIN_HEIGHT_RATIO * face.height
