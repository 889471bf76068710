"""`train.manifest`, and the committed manifest."""

from PIL import Image, ImageOps

from train import manifest


def test_photos_are_rebuilt_from_renamed_and_resized_copies(closeup, astronaut, no_face, tmp_path, capsys):
    originals = {"train/ffhq/007": closeup, "train/scenes/12": no_face, "test/london/front/3": astronaut}
    for name, image in originals.items():
        (tmp_path / "photos" / name).parent.mkdir(parents=True)
        ImageOps.contain(image, (256, 256)).save(tmp_path / "photos" / f"{name}.webp", quality=80)
    assert manifest.main([str(tmp_path / "photos"), "--describe"]) == 0
    (tmp_path / "manifest.csv").write_text(capsys.readouterr().out)

    datasets = tmp_path / "datasets"
    datasets.mkdir()
    closeup.save(datasets / "a.jpg")
    astronaut.save(datasets / "b.png")
    ImageOps.mirror(no_face).save(datasets / "unlisted.png")
    (datasets / "damaged.png").write_bytes(b"")
    arguments = [str(datasets), "--manifest", str(tmp_path / "manifest.csv"), "--out", str(tmp_path / "out")]
    assert manifest.main(arguments) == 1
    assert capsys.readouterr().out.splitlines() == ["ffhq: 1 of 1", "coco: 0 of 1", "london: 1 of 1"]
    no_face.save(datasets / "c.png")
    assert manifest.main(arguments) == 0
    for name in originals:
        assert Image.open(tmp_path / "out" / f"{name}.webp").size == Image.open(tmp_path / f"photos/{name}.webp").size


def test_committed_splits_share_no_photo_and_no_sitter():
    rows = manifest.read_manifest()
    assert len({row.relative_path for row in rows}) == len(rows)
    train_keys, test_keys = (
        {row.identifier if row.source == "london" else row.perceptual_hash for row in rows if row.split == split}
        for split in ("train", "test")
    )
    assert train_keys and test_keys and not train_keys & test_keys
