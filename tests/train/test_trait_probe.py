import numpy as np
import pytest
from torch.nn import functional

from train.datasets import trait_labels
from train.datasets.prepared import PreparedDataset
from train.trait_probe import fit_ridge, main


@pytest.fixture(autouse=True)
def mock_dino(monkeypatch):
    """Tests download nothing, so each patch's features are its mean color, repeated."""

    def compute_features(images):
        return [functional.avg_pool2d(images, 14).repeat(1, 128, 1, 1)]

    monkeypatch.setattr(trait_labels, "_load_dino", lambda: compute_features)


def test_leave_one_out_predictions_equal_those_of_a_fit_without_the_example():
    rng = np.random.default_rng(0)
    features, targets = np.c_[rng.normal(size=(12, 3)), np.ones(12)], rng.normal(size=(12, 2))
    weights, _ = fit_ridge(features[1:], targets[1:], 0)
    assert fit_ridge(features, targets, 0)[1][0] == pytest.approx(features[0] @ weights)


@pytest.mark.slow
def test_command_writes_a_probe_of_the_bundled_shape(closeup, tmp_path):
    rows = ["file,age,masculinity,glasses"]
    for index in range(4):
        closeup.rotate(5 * index).resize((160 + 20 * index,) * 2).save(tmp_path / f"{index}.png")
        rows.append(f"{index}.png,{20 + 10 * index},{index % 2},{index // 2}")
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    main([str(tmp_path), "--labels", str(tmp_path / "labels.csv"), "--out", str(tmp_path / "probe.csv")])
    probe, bundled = (
        np.loadtxt(path, delimiter=",") for path in (tmp_path / "probe.csv", trait_labels.TRAIT_PROBE_PATH)
    )
    assert probe.shape == bundled.shape and np.isfinite(probe).all()


@pytest.mark.slow
def test_each_face_is_labeled_once(data_directory, monkeypatch):
    labels = trait_labels.load_trait_labels(PreparedDataset(data_directory))
    assert labels.shape == (3, 3) and not np.array_equal(labels[0], labels[1])
    monkeypatch.delattr(trait_labels, "compute_probe_features")
    assert np.array_equal(trait_labels.load_trait_labels(PreparedDataset(data_directory)), labels)
