"""Training on a GPU, which Accelerate selects if there is one. The other tests cover every stage on a CPU."""

import math

import pytest
import torch

from tests.train.smoke_runs import train_smoke_preset
from train import run

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not torch.cuda.is_available(), reason="CUDA is not available")]


@pytest.mark.parametrize("stage", run.STAGE_CLASSES)
def test_smoke_preset_trains_with_finite_losses(stage, data_directory, tmp_path):
    record = train_smoke_preset(stage, data_directory, tmp_path)[-1]
    assert record["step"] == 12 and all(map(math.isfinite, record.values()))
