"""Size, count and lifetime limits of the Gradio app and its API. The command line has none of them."""

from mostgan import Clip, Crowd, MostGanError, load_clip

MAX_UPLOAD_FILE_SIZE = "100mb"
MAX_UPLOAD_PHOTO_COUNT = 50  # in memory per session
MAX_UPLOAD_PIXEL_COUNT = 200_000_000  # in memory per session
MAX_UPLOAD_FACE_COUNT = 200  # per anonymized photo
MAX_UPLOAD_CLIP_SECONDS = 30
MAX_UPLOAD_FRAME_COUNT = 1850  # those seconds at 60 per second
MAX_UPLOAD_CLIP_PIXEL_COUNT = MAX_UPLOAD_FRAME_COUNT * 1920 * 1080

PREVIEW_MAX_SIDE_PX = 720
APP_CLIP_MAX_SIDE_PX = 640
APP_FRAME_COUNT_RANGE = (12, 192)

MAX_QUEUED_EVENT_COUNT = 64
MAX_SESSION_COUNT = 10_000
MAX_CACHED_SESSION_COUNT = 32  # the others keep their photos and edits, and recompute the rest
MAX_STORED_PIXEL_COUNT = 1_000_000_000  # in memory for all sessions
SESSION_TTL_SECONDS = 60 * 60
FILE_CACHE_TTL_SECONDS = 15 * 60  # of uploads and the API's results on disk
FILE_CACHE_CLEANUP_INTERVAL_SECONDS = 60


def load_limited_clip(path: str) -> Clip:
    """Open the clip at `path`, or raise `MostGanError` if it exceeds a limit."""
    clip = load_clip(path, max_duration=MAX_UPLOAD_CLIP_SECONDS)
    if (
        clip.frame_count * clip.size[0] * clip.size[1] > MAX_UPLOAD_CLIP_PIXEL_COUNT
        or clip.frame_count > MAX_UPLOAD_FRAME_COUNT
    ):
        raise MostGanError(
            "the clip has {} frames of {}x{}, but the limit is {}: use the `mostgan` command".format(
                clip.frame_count, *clip.size, f"{MAX_UPLOAD_FRAME_COUNT} frames, and the pixels of as many at 1920x1080"
            )
        )
    return clip


def validate_face_count(crowd: Crowd) -> Crowd:
    """Return `crowd`, or raise `MostGanError` if it has more than `MAX_UPLOAD_FACE_COUNT` faces."""
    if len(crowd.faces) > MAX_UPLOAD_FACE_COUNT:
        raise MostGanError(
            f"the photo has {len(crowd.faces)} faces, but the limit is {MAX_UPLOAD_FACE_COUNT}: use `mostgan anonymize`"
        )
    return crowd
