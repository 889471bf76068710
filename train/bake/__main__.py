"""Bake the head prior from the `anny` package, and fit its wrinkles from prepared photos.

python -m train.bake --models MODELS [--data data] [--out runs/head/weights]
"""

import argparse
from pathlib import Path

import numpy as np
import torch

from mostgan.io.weights import save_network
from train.bake.body_model import sample_body_model
from train.bake.landmark_binding import bind_landmarks
from train.bake.mesh import build_head_prior
from train.bake.wrinkles import fit_wrinkle_log_gains
from train.datasets.prepared import PreparedDataset
from train.datasets.teachers import TeacherModels
from train.provenance import record_command


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--models", type=Path, required=True, help="the directory of the labeling networks")
    parser.add_argument("--out", type=Path, default=Path("runs/head/weights"))
    parser.add_argument("--heads", type=int, default=1500, help="the number of random heads for the PCA")
    parser.add_argument("--renders", type=int, default=40, help="the number of renders for binding the landmarks")
    parser.add_argument("--data", type=Path, default=Path("data"), help="the output of train.prepare")
    parser.add_argument("--faces", type=int, default=4000, help="the number of faces for fitting the wrinkles")
    args = parser.parse_args()
    faces = PreparedDataset(args.data).faces
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    prior = build_head_prior(sample_body_model(args.heads, rng))
    bind_landmarks(prior, TeacherModels(args.models), args.renders, rng)
    prior.wrinkle_log_gains[:] = fit_wrinkle_log_gains(prior, faces, args.faces)
    record_command(prior, "train.bake", None)
    save_network(prior, args.out, {"heads": args.heads, "renders": args.renders, "images": min(args.faces, len(faces))})


if __name__ == "__main__":
    main()
