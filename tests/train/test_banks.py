"""Baking of the face, portrait and side banks."""

import numpy as np
import pytest
import torch
from PIL import Image

from cgof import Control
from mostgan.exemplars.side_bank import SideBank
from mostgan.io.weights import load_network, save_network
from train import face_bank, portrait_bank

pytestmark = pytest.mark.slow


def test_face_and_portrait_banks_bake_save_and_decode(editor, generator, tmp_path):
    control = Control(expression={"grin": 1})
    photos = [np.asarray(generator.render(generator.person(seed), control, 256).image) for seed in range(6)]
    faces = [face_bank.analyze_face(editor, photo) for photo in photos]
    faces[0] = faces[0]._replace(teeth=editor.models.face_encoder.face_bank.teeth.numpy())
    portraits = [portrait for photo in photos if (portrait := portrait_bank.bake_portrait(editor, photo))]
    for bank in (face_bank.bake_bank(faces, 3), portrait_bank.bake_bank(portraits, 2)):
        save_network(bank, tmp_path, {})
        loaded_bank = load_network(type(bank), tmp_path)
        assert torch.equal(loaded_bank.images, bank.images) and 0.005 < loaded_bank.decode_image(0).std() < 0.3


def test_side_bank_bakes_from_front_and_profile_photos(models, editor, generator, tmp_path):
    pytest.importorskip("ai_edge_litert")
    from train import side_bank

    for view, yaw in (("front", 0), ("left_profile", -80), ("right_profile", 80)):
        directory = tmp_path / f"neutral_{view}"
        directory.mkdir()
        for seed in (2, 3):
            sample = generator.render(generator.person(seed), Control(yaw=yaw), 256, refine=False)
            pixels = np.where(np.isnan(sample.depth)[..., None], np.uint8(215), sample.image)
            pixels = np.pad(pixels, ((60, 60), (60, 60), (0, 0)), constant_values=215)
            Image.fromarray(pixels).save(directory / f"{seed}.png")
    side_bank.main([str(tmp_path), "--models", str(models), "--out", str(tmp_path / "weights")])
    bank = load_network(SideBank, tmp_path / "weights")
    assert 0.02 < bank.get_exemplar(0, False).hair_mask.mean() < 0.3
    assert (bank.keypoints - editor.bust_models.side_bank.keypoints).norm(dim=1).median() < 20
