"""Upload a weights directory and a model card to the Hugging Face Hub. Log in first with `hf auth login`.

python -m train.push USER/NAME [--weights weights] [--public] [--dry-run]
"""

import argparse
import re
from pathlib import Path

from cgof.model import FieldModel
from cgof.portrait_bank import PortraitBank
from mostgan.core.errors import MostGanError, WeightsError
from mostgan.exemplars.face_bank import FaceBank
from mostgan.exemplars.side_bank import SideBank
from mostgan.hair.generator import HairGenerator
from mostgan.head.prior import HeadPrior
from mostgan.io.hub import upload_files
from mostgan.io.model_card import BUNDLED_CARD_PATH, build_retrained_model_card
from mostgan.io.weights import BUNDLED_WEIGHTS_DIRECTORY, SerializableModule, load_network
from mostgan.networks.model import FaceModel
from mostgan.networks.sampler import FaceSampler
from mostgan.networks.side_refiner import SideRefiner
from mostgan.perception.detector_network import DetectorNetwork
from mostgan.perception.landmarks import LandmarkNetwork
from mostgan.perception.occlusion import OcclusionNetwork
from mostgan.perception.segmentation import SegmentationNetwork
from mostgan.perception.traits import TraitNetwork
from mostgan.perception.verifier import FaceVerifier
from mostgan.refinement.network import FrameRefiner, FrameUpsampler

REQUIRED_NETWORK_CLASSES = (
    DetectorNetwork,
    LandmarkNetwork,
    SegmentationNetwork,
    HeadPrior,
    FaceModel,
    FaceSampler,
    HairGenerator,
    SideRefiner,
)
#: The editor works without cGOF, and takes the others from the bundled weights.
_OPTIONAL_NETWORK_CLASSES = (
    FieldModel,
    SideBank,
    FaceBank,
    PortraitBank,
    FrameRefiner,
    FrameUpsampler,
    FaceVerifier,
    OcclusionNetwork,
    TraitNetwork,
)
_BENCHMARKS_PATH = Path(__file__).parents[1] / "docs" / "benchmarks.md"


def _list_network_classes(weights_directory: Path) -> list[type[SerializableModule]]:
    """Return the required network classes, and the optional ones that have a file in `weights_directory`."""
    return [
        *REQUIRED_NETWORK_CLASSES,
        *(optional for optional in _OPTIONAL_NETWORK_CLASSES if any(weights_directory.glob(f"{optional.name}.*"))),
    ]


def collect_upload_files(weights_directory: Path) -> dict[str, bytes]:
    """Return the files of each network, validated by loading it, and the model card. Other files are excluded."""
    files = {}
    for network_class in _list_network_classes(weights_directory):
        load_network(network_class, weights_directory)
        for name in (f"{network_class.name}.safetensors", f"{network_class.name}.json"):
            files[name] = (weights_directory / name).read_bytes()
    model_card = build_retrained_model_card(weights_directory) or _build_released_model_card()
    return files | {"README.md": model_card.encode()}


def _build_released_model_card() -> str:
    """Return the bundled card, followed by the benchmarks with demoted headings and without relative links."""
    benchmarks = re.sub(r"^#", "##", _BENCHMARKS_PATH.read_text("utf-8"), flags=re.MULTILINE)
    benchmarks = re.sub(r"\[([^]]+)\]\([^):]+\)", r"\1", benchmarks)
    return BUNDLED_CARD_PATH.read_text("utf-8") + "\n" + benchmarks


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("repository", metavar="USER/NAME")
    parser.add_argument("--weights", type=Path, default=BUNDLED_WEIGHTS_DIRECTORY)
    parser.add_argument("--public", action="store_true", help="a new repository is private without this")
    parser.add_argument("--dry-run", action="store_true", help="list the files and upload nothing")
    args = parser.parse_args(argv)
    try:
        files = collect_upload_files(args.weights)
    except WeightsError as error:
        parser.error(str(error))
    for name, content in files.items():
        print(f"{len(content):>12,}  {name}")
    if args.dry_run:
        return
    try:
        repository_id = upload_files(args.repository, files, args.public)
    except MostGanError as error:
        raise SystemExit(str(error)) from None
    print(f'Load them with mostgan.Editor.load("{repository_id}")')


if __name__ == "__main__":
    main()
