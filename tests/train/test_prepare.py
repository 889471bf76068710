"""`train.prepare`, with the teacher models."""

import shutil

import numpy as np
import pytest

from train.datasets.prepared import STORED_CROP_SIZE_PX, PreparedDataset


def test_prepare_labels_directory_and_skips_duplicate_and_invalid_files(models, astronaut, no_face, tmp_path, capfd):
    pytest.importorskip("ai_edge_litert")
    from train import prepare

    input_directory = tmp_path / "in"
    output_directory = tmp_path / "out"
    (input_directory / "nested").mkdir(parents=True)
    astronaut.save(input_directory / "nested" / "é.JPG")
    shutil.copy(input_directory / "nested" / "é.JPG", input_directory / "duplicate.jpg")
    no_face.save(input_directory / "cup.png")
    (input_directory / "bad.png").write_text("not an image")
    prepare.main([str(input_directory), "--models", str(models), "--out", str(output_directory), "--workers", "1"])
    dataset = PreparedDataset(output_directory)
    assert (len(dataset.photos), len(dataset.faces)) == (2, 1)
    assert "bad.png" in capfd.readouterr().err
    assert dataset.faces[0].read_masks()[STORED_CROP_SIZE_PX // 2, STORED_CROP_SIZE_PX // 2, 0] > 200
    assert np.load(output_directory / "views.npy")["error"][0] < 1.5
