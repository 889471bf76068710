"""The flags of `inspect`, `edit`, `anonymize` and `animate`."""

import argparse

from mostgan.core.anonymization_modes import ANONYMIZATION_MODES
from mostgan.core.edit import EDIT_RANGES, LIGHT_PRESETS
from mostgan.core.options import (
    CLIP_TYPES,
    DEFAULT_FRAME_COUNT,
    MAX_CLIP_SIDE_PX,
    MAX_FRAME_COUNT,
    TRANSFER_ATTRIBUTES,
)
from mostgan.core.video_options import VIDEO_FORMATS
from mostgan_app.arguments.face_sections import StartFaceSection
from mostgan_app.arguments.shared import (
    add_batch_arguments,
    add_driving_arguments,
    add_face_argument,
    add_field_arguments,
    add_image_batch_arguments,
    add_model_arguments,
    add_photos_argument,
)
from mostgan_app.arguments.value_types import (
    parse_face_index,
    parse_face_indices,
    parse_nonnegative_int,
)

_DEFAULT_CLIP_SIDE_PX = 720


def add_inspect_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    add_photos_argument(parser)
    parser.add_argument("--json", action="store_true", help="print a line of JSON per photo")
    parser.add_argument("--preview", metavar="OUT", help="write each photo with numbered faces, to a file or directory")
    parser.add_argument("--overwrite", action="store_true", help="replace existing previews")
    parser.set_defaults(format=None)


def add_edit_arguments(parser: argparse.ArgumentParser) -> None:
    add_image_batch_arguments(parser)
    face_help = "0 is the largest; or 'all'. Repeat it to edit several: the flags after each apply to that face"
    parser.add_argument(
        "--face", type=parse_face_index, action=StartFaceSection, default=0, metavar="N", help=face_help
    )
    parser.set_defaults(face_sections=[])
    parser.add_argument("--edit", metavar="JSON", help="start from a saved look; flags override it")
    parser.add_argument("--look-at-camera", action="store_true", default=None, help="aim the gaze at the lens")
    parser.add_argument("--absolute", action="store_true", default=None, help="the given angles are targets")
    add_field_arguments(parser, EDIT_RANGES)
    parser.add_argument(
        "--reference",
        dest="references",
        nargs="+",
        action="extend",
        metavar="PHOTO",
        help="side views of the same person, for wide turns",
    )
    parser.add_argument("--light-preset", choices=LIGHT_PRESETS)
    parser.add_argument("--light-color", metavar="#RRGGBB")
    parser.add_argument("--from", dest="donor", metavar="PHOTO", help="transfer attributes from a face in this photo")
    parser.add_argument(
        "--from-face",
        dest="donor_face",
        type=parse_nonnegative_int,
        metavar="N",
        help="its index (default: 0, the largest)",
    )
    attributes_help = f"any of {','.join(TRANSFER_ATTRIBUTES)} (default: shape,albedo)"
    parser.add_argument("--take", dest="attributes", metavar="A,B", help=attributes_help)
    parser.add_argument("--amount", type=float, metavar="T", help="blend weight of that face, 0 to 1 (default: 1)")


def add_anonymize_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Hair, clothes, surroundings and file names can still identify someone. Look at each result."
    add_image_batch_arguments(parser)
    parser.add_argument("--seed", type=parse_nonnegative_int, metavar="N", help="reproduce a result (default: random)")
    parser.add_argument("--new-light", action="store_true", help="resample each face's light too")
    parser.add_argument("--mode", choices=ANONYMIZATION_MODES, default="replace", help="default: replace")
    spare_help = "keep the faces with these indices, as in --report; 0 is the largest"
    parser.add_argument("--spare", type=parse_face_indices, action="extend", default=[], metavar="N,M", help=spare_help)
    parser.add_argument("--boxes", metavar="FILE", help="COCO or WIDER annotations of faces, added to the search")
    parser.add_argument("--every-frame", action="store_true", help="search all frames of a clip, not five per second")
    parser.add_argument(
        "--identities",
        metavar="directory|FILE.csv",
        help="one new face per person: the largest face in each directory's photos, or rows of path,face index,person",
    )


def add_animate_arguments(parser: argparse.ArgumentParser) -> None:
    add_batch_arguments(parser, VIDEO_FORMATS)
    add_driving_arguments(parser)
    parser.add_argument("--clip", choices=CLIP_TYPES, help="default: turntable, or morph with --from")
    parser.add_argument(
        "--frames",
        type=parse_nonnegative_int,
        metavar="N",
        help=f"2 to {MAX_FRAME_COUNT}, at 24 per second (default: {DEFAULT_FRAME_COUNT})",
    )
    parser.add_argument(
        "--max-side",
        type=parse_nonnegative_int,
        default=_DEFAULT_CLIP_SIDE_PX,
        metavar="PIXELS",
        help=f"up to {MAX_CLIP_SIDE_PX}",
    )
    parser.add_argument("--edit", metavar="JSON", help="a saved edit to start from")
    parser.add_argument("--from", dest="donor", metavar="PHOTO", help="the face to morph into")
    add_face_argument(parser)
