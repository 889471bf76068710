"""Fit cGOF's latent to the training portraits. Run it whenever `face` or the hair encoder has changed.

python -m train.latents DIRECTORY [--data data] [--weights weights] [--out DIRECTORY]
"""

import argparse
from pathlib import Path

from cgof.model import FieldModel
from mostgan.head.prior import HeadPrior
from mostgan.head.shell import HeadShell
from mostgan.io.weights import BUNDLED_WEIGHTS_DIRECTORY, load_network, read_metadata, save_network
from mostgan.networks.model import FaceModel
from train.provenance import record_command
from train.stages.latent_fitting import fit_latents


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("directory", type=Path, help="holds the cgof weights")
    parser.add_argument("--data", type=Path, default=Path("data"), help="the output of train.prepare")
    parser.add_argument(
        "--weights", type=Path, default=BUNDLED_WEIGHTS_DIRECTORY, help="holds the head and the face model"
    )
    parser.add_argument("--out", type=Path, default=Path("runs/latents/weights"))
    args = parser.parse_args(argv)
    field_model = load_network(FieldModel, args.directory)
    shell = HeadShell(load_network(HeadPrior, args.weights))
    fit_latents(field_model, load_network(FaceModel, args.weights), shell, args.data)
    record_command(field_model, "train.latents", argv)
    save_network(field_model, args.out, read_metadata(field_model.name, args.directory)["training"])


if __name__ == "__main__":
    main()
