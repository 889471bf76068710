"""The files of the labeling and judging networks, and where their publishers offer them."""

from typing import NamedTuple

YUNET_FILE_NAME = "face_detection_yunet_2023mar.onnx"
LANDMARKER_FILE_NAME = "face_landmarker.task"
HAIR_SEGMENTER_FILE_NAME = "hair_segmentation.tflite"
PERSON_SEGMENTER_FILE_NAME = "selfie_segmentation.tflite"
SKIN_SEGMENTER_FILE_NAME = "skin_clothes_hair.onnx"
RECOGNIZER_CHECKPOINT_NAME = "mobilefacenet.pt"
RECOGNIZER_FILE_NAME = "mobilefacenet.onnx"  # converted from the checkpoint
TEACHER_FILE_NAMES = (
    YUNET_FILE_NAME,
    LANDMARKER_FILE_NAME,
    HAIR_SEGMENTER_FILE_NAME,
    PERSON_SEGMENTER_FILE_NAME,
    SKIN_SEGMENTER_FILE_NAME,
)
TRAINING_FILE_NAMES = (*TEACHER_FILE_NAMES, RECOGNIZER_FILE_NAME)

_MEDIAPIPE_URL = "https://storage.googleapis.com/mediapipe"
_GITHUB_URL = "https://raw.githubusercontent.com"
_FSANET_URL = f"{_GITHUB_URL}/omasaht/headpose-fsanet-pytorch/e9182de6a38f316f6ff3463d75035cf40ca0c5ce/pretrained"


class PublishedFile(NamedTuple):
    url: str
    sha256: str


PUBLISHED_FILES = {
    YUNET_FILE_NAME: PublishedFile(
        f"https://huggingface.co/opencv/face_detection_yunet/resolve/main/{YUNET_FILE_NAME}",
        "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
    ),
    LANDMARKER_FILE_NAME: PublishedFile(
        f"{_MEDIAPIPE_URL}-models/face_landmarker/face_landmarker/float16/1/face_landmarker.task",
        "64184e229b263107bc2b804c6625db1341ff2bb731874b0bcc2fe6544e0bc9ff",
    ),
    HAIR_SEGMENTER_FILE_NAME: PublishedFile(
        f"{_MEDIAPIPE_URL}-assets/hair_segmentation.tflite?generation=1661875756623461",
        "d2c940c4fd80edeaf38f5d7387d1b4235ee320ed120080df67c663e749e77633",
    ),
    PERSON_SEGMENTER_FILE_NAME: PublishedFile(
        f"{_MEDIAPIPE_URL}-assets/selfie_segmentation.tflite?generation=1661875931201364",
        "8d13b7fae74af625c641226813616a2117bd6bca19eb3b75574621fc08557f27",
    ),
    SKIN_SEGMENTER_FILE_NAME: PublishedFile(
        f"{_GITHUB_URL}/Kazuhito00/Skin-Clothes-Hair-Segmentation-using-SMP/d00ca2f4de60e95e3dbc00c451d354b4422bd3ef"
        "/02.model/PAN(timm-mobilenetv3_small_100)_452_1.02M_0.8028/best_model_simplifier.onnx",
        "324a22a1c2e3a433d6225d4c5c50f50912797a4d14b69f7d632eeb5c85346f36",
    ),
    RECOGNIZER_CHECKPOINT_NAME: PublishedFile(
        "https://github.com/foamliu/MobileFaceNet/releases/download/v1.0/mobilefacenet.pt",
        "90a00ba1d8b0b688af3deb731ed53dca582e6106805d1bc3cfdef55f570493f4",
    ),
    "fsanet_1x1.onnx": PublishedFile(
        f"{_FSANET_URL}/fsanet-1x1-iter-688590.onnx",
        "d85e90cb4b9d3a87e81bbfdcfcd130cbe0e175407042e439a570aa396c44eda6",
    ),
    "fsanet_var.onnx": PublishedFile(
        f"{_FSANET_URL}/fsanet-var-iter-688590.onnx",
        "2877b1db98e3dc66468e90df8db4a21059facd1c3f107af91c6d4fe6476a03e1",
    ),
}
