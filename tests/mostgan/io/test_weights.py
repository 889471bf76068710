import json
import shutil

import numpy as np
import pytest

from mostgan import Edit, Editor, WeightsError
from mostgan.head.prior import HeadPrior
from mostgan.io.weights import BUNDLED_WEIGHTS_DIRECTORY, WEIGHTS_FORMAT_VERSION, load_network, save_network

RELEASE_0_3_STEMS = ("finder", "landmarks", "masks", "head", "face", "sampler", "hair", "refiner", "cgof")


def test_bundled_weights_are_within_size_limit():
    file_sizes = [path.stat().st_size for path in BUNDLED_WEIGHTS_DIRECTORY.iterdir()]
    assert len(file_sizes) >= 4 and sum(file_sizes) <= 90e6


def test_weights_round_trip_and_invalid_files_raise_errors(editor, tmp_path):
    with pytest.raises(WeightsError, match="has no head weights"):
        load_network(HeadPrior, tmp_path)
    save_network(editor.prior, tmp_path, {})
    assert np.array_equal(load_network(HeadPrior, tmp_path).shape_basis, editor.prior.shape_basis)
    shutil.copyfile(BUNDLED_WEIGHTS_DIRECTORY / "masks.safetensors", tmp_path / "head.safetensors")
    with pytest.raises(WeightsError, match="damaged"):
        load_network(HeadPrior, tmp_path)
    (tmp_path / "head.json").write_text(json.dumps({"format": WEIGHTS_FORMAT_VERSION + 1}))
    with pytest.raises(WeightsError, match="newer release"):
        load_network(HeadPrior, tmp_path)


def test_release_0_3_directory_falls_back_to_bundled_weights_for_newer_networks(editor, closeup, tmp_path):
    for stem in RELEASE_0_3_STEMS:
        for path in BUNDLED_WEIGHTS_DIRECTORY.glob(f"{stem}.*"):
            shutil.copy(path, tmp_path)
    legacy_editor = Editor.load(tmp_path, "bundled", device="cpu")
    assert np.array_equal(legacy_editor.anonymize(closeup, 2), editor.anonymize(closeup, 2))
    edit = Edit(yaw=60)
    actual = legacy_editor.edit(legacy_editor.analyze(closeup), edit)
    assert np.array_equal(actual, editor.edit(editor.analyze(closeup), edit))
    shutil.copy(BUNDLED_WEIGHTS_DIRECTORY / "face_bank.json", tmp_path)
    with pytest.raises(WeightsError, match="no face_bank weights"):
        Editor.load(tmp_path, "bundled", device="cpu")
