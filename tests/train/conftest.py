import numpy as np
import pytest
from PIL import ImageOps

from mostgan.imaging.crop import HEAD_CROP_SPAN_RADII, CropTransform
from mostgan.io.image import Photo
from mostgan.io.weights import BUNDLED_WEIGHTS_DIRECTORY
from train.datasets.face_crops import FaceCropTable, write_face_crop_table
from train.datasets.frame_photos import write_photo_examples
from train.datasets.frame_renders import write_render_examples
from train.datasets.portraits import write_portrait_table
from train.datasets.prepared import STORED_CROP_SIZE_PX, write_image, write_labels
from train.datasets.priors import fit_priors


def write_labeled_photo(editor, photo, name, directory):
    """Write the single-face `photo` to the dataset in `directory`, with the predictions of `editor` as labels."""
    (face,) = editor.analyze(photo).faces
    image = np.asarray(photo)
    crop = CropTransform.from_landmarks(face.landmarks, HEAD_CROP_SPAN_RADII)
    masks = editor.models.segmentation_network.predict_masks(image, crop)
    masks = CropTransform(160, 160, 320).crop_image(masks, STORED_CROP_SIZE_PX, fill=0)
    masks = np.pad(masks, ((0, 0), (0, 0), (0, 1)), constant_values=1)
    write_image(directory / "photos" / f"{name}.jpg", image)
    write_image(directory / "faces" / f"{name}-0.jpg", crop.crop_image(image, STORED_CROP_SIZE_PX))
    write_image(directory / "faces" / f"{name}-0.png", np.uint8(255 * masks))
    write_labels(
        directory / "labels" / f"{name}.npz",
        size=[512, 512],
        boxes=[[*face.box, 0.9]],
        scores=[1],
        has_masks=[True],
        landmarks=[crop.map_to_crop(face.landmarks, STORED_CROP_SIZE_PX)],
        actions=[face.head.expression.numpy()],
    )


@pytest.fixture(scope="session")
def data_directory(editor, generator, closeup, stranger, tmp_path_factory):
    """A prepared dataset of three faces, labeled by the bundled networks."""
    directory = tmp_path_factory.mktemp("data")
    for index, photo in enumerate((closeup, stranger, ImageOps.mirror(closeup))):
        write_labeled_photo(editor, photo, str(index), directory)
    write_face_crop_table(directory, BUNDLED_WEIGHTS_DIRECTORY)
    fit_priors(FaceCropTable(directory, editor.models.face_encoder.shell), 3).save_to_directory(directory)
    write_portrait_table(directory, BUNDLED_WEIGHTS_DIRECTORY, 0.3)
    write_photo_examples(editor, np.asarray(closeup.resize((900, 900))), "00", directory)
    write_render_examples(editor, generator, [Photo(np.asarray(closeup))] * 2, "01", directory)
    return directory
