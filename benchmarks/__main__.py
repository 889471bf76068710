"""Measure the product on test photos, and print a Markdown table.

python -m benchmarks --photos PHOTOS/test --models MODELS [--only speed ...]
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.anonymity import measure_anonymity
from benchmarks.app_load import APP_LOAD_SECTIONS
from benchmarks.assets import ASSET_SECTIONS
from benchmarks.conditioning import measure_conditioning, measure_disentanglement
from benchmarks.context import BenchmarkContext
from benchmarks.crowds import measure_crowd_coverage
from benchmarks.edits import measure_edit_accuracy, measure_pixel_preservation, write_contact_sheets
from benchmarks.evaluators import Evaluators
from benchmarks.identities import measure_identities
from benchmarks.interfaces import measure_commands, measure_memory_growth, measure_scaling, measure_server_latency
from benchmarks.metrics import Metric, print_metrics
from benchmarks.perception import measure_detection, measure_landmarks_and_masks, measure_traits
from benchmarks.profiles import measure_profile_pose_error, measure_side_views, measure_yaw_continuity
from benchmarks.realism import measure_realism
from benchmarks.reconstruction import measure_reconstruction, measure_skin_tone
from benchmarks.retouching import RETOUCHING_SECTIONS
from benchmarks.samples import measure_control_accuracy, measure_sample_quality, measure_sample_speed
from benchmarks.speed import measure_editing_speed
from benchmarks.training import measure_training_speed
from benchmarks.transfers import measure_transfers
from benchmarks.video import VIDEO_SECTIONS
from mostgan import Editor
from mostgan.core.options import DETECTOR_NAMES

#: The keys are the released values of `--only`, in the order in which the sections run.
BENCHMARK_SECTIONS: dict[str, Callable[[BenchmarkContext], Iterator[Metric]]] = {
    "finder": measure_detection,
    "landmarks": measure_landmarks_and_masks,
    "traits": measure_traits,
    "stillness": measure_pixel_preservation,
    "edits": measure_edit_accuracy,
    "profiles": measure_profile_pose_error,
    "side_views": measure_side_views,
    "sweep": measure_yaw_continuity,
    "reconstruction": measure_reconstruction,
    "tone": measure_skin_tone,
    "transfers": measure_transfers,
    "anonymity": measure_anonymity,
    "identities": measure_identities,
    "crowds": measure_crowd_coverage,
    "conditioning": measure_conditioning,
    "disentanglement": measure_disentanglement,
    "samples": measure_sample_quality,
    "obedience": measure_control_accuracy,
    "speed": measure_editing_speed,
    "sample_speed": measure_sample_speed,
    "commands": measure_commands,
    "served": measure_server_latency,
    **APP_LOAD_SECTIONS,
    "scaling": measure_scaling,
    "memory": measure_memory_growth,
    "training": measure_training_speed,
    "sheets": write_contact_sheets,
    "realism": measure_realism,
    **RETOUCHING_SECTIONS,
    **ASSET_SECTIONS,
    **VIDEO_SECTIONS,
}


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--photos", type=Path, required=True, help="the test photos, laid out as in docs/benchmarks.md")
    parser.add_argument("--models", type=Path, required=True, help="the directory of teacher and evaluator networks")
    parser.add_argument("--only", nargs="+", choices=BENCHMARK_SECTIONS, default=list(BENCHMARK_SECTIONS))
    parser.add_argument("--weights", type=Path)
    parser.add_argument("--finder", choices=DETECTOR_NAMES, default="bundled")
    parser.add_argument("--device", default="cpu", help="the paper preset always runs on the CPU")
    parser.add_argument("--limit", type=int, help="the maximum number of photos from each group")
    parser.add_argument("--pytorch3d", type=Path, help="a Python interpreter that has PyTorch3D, to time against")
    parser.add_argument("--data", type=Path, help="the output of train.prepare, to search for copied training faces")
    parser.add_argument("--baseline", type=Path, help="a checkout of an earlier release, to compare realism with")
    parser.add_argument("--generated", type=Path, nargs="+", default=[], help="the banks' photos, to search for copies")
    parser.add_argument("--out", type=Path, default=Path("runs/sheets"), help="the directory for contact sheets")
    return parser.parse_args()


def main() -> None:
    arguments = _parse_arguments()
    context = BenchmarkContext(
        editor=Editor.load(arguments.weights, arguments.finder, device=arguments.device),
        evaluators=Evaluators(arguments.models),
        photo_directory=arguments.photos,
        max_photo_count=arguments.limit,
        output_directory=arguments.out,
        pytorch3d_python=arguments.pytorch3d,
        data_directory=arguments.data,
        baseline_checkout=arguments.baseline,
        generated_directories=arguments.generated,
    )
    print_metrics(metric for name in arguments.only for metric in BENCHMARK_SECTIONS[name](context))


if __name__ == "__main__":
    main()
