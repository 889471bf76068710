"""Convert the motion of a clip to the keyframes of an exported head, which rests facing the front."""

from mostgan.core.actions import NEUTRAL_EXPRESSION
from mostgan.core.edit import EDIT_RANGES, Edit
from mostgan.core.video_options import Driving
from mostgan.face import Face
from mostgan.video.motion import Motion


def compute_rig_keyframes(
    motion: Motion, face: Face, driving: Driving | None = None, edit: Edit | None = None
) -> list[tuple[float, Edit]]:
    """Return each frame's time in seconds, from 0, and its edit: that of `edit` plus the motion."""
    driving, edit = driving or Driving(), edit or Edit()
    is_neutral = edit.expression.get(NEUTRAL_EXPRESSION) == 1  # the head then rests without the photo's expression
    # An absolute pose is retargeted as a change from the photo's, which the head does not have.
    adds_photo_pose = driving.absolute and "pose" in driving.take and not is_neutral
    yaw, pitch, roll = (
        min(max((getattr(edit, name) or 0) + adds_photo_pose * angle, EDIT_RANGES[name][0]), EDIT_RANGES[name][1])
        for name, angle in zip(("yaw", "pitch", "roll"), face.head.angles, strict=True)
    )
    base = Edit(
        yaw=yaw, pitch=pitch, roll=roll, expression=edit.expression, gaze_yaw=edit.gaze_yaw, gaze_pitch=edit.gaze_pitch
    )
    frames = motion.retarget(driving, base, None if is_neutral else face)
    edits_by_time = {float(origin.timestamp - motion.origins[0].timestamp): each for each, origin in frames}
    return sorted(edits_by_time.items())  # glTF needs strictly increasing times
