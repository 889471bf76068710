"""Distill YuNet's boxes into `DetectorNetwork`, on scenes with portraits pasted into them."""

from typing import ClassVar, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from mostgan.perception.detector_network import (
    ANCHOR_SIZE_PX,
    DETECTOR_STRIDE_PX,
    FACE_HEIGHT_RANGE_PX,
    DetectorNetwork,
    decode_boxes,
)
from mostgan.perception.preprocessing import preprocess_images
from train.batch import Batch, denormalize_images
from train.datasets.prepared import MIN_TEACHER_FACE_SCORE, PreparedDataset
from train.stage import Preset, Stage, StageContext, StageOutput
from train.stages.detector_scenes import DETECTOR_CROP_SIZE_PX, CenterBoxes, DetectorSceneSampler

_IGNORE_MARGIN_PX = 4  # around a box that is neither a face nor background
_HEATMAP_SIGMAS_PER_FACE = 8  # along its height
_MIN_HEATMAP_SIGMA_PX = 4
_MIN_POSITIVE_HEAT = 0.6
_MIN_BOX_LOSS_HEAT = 0.3
_FOCAL_EXPONENT = 2
_NEGATIVE_DISCOUNT_EXPONENT = 4
_FALSE_POSITIVE_LOSS_WEIGHT = 2
_BOX_LOSS_WEIGHT = 0.3
_INITIAL_FACE_LOGIT = -4.5  # nearly every cell is background
_MIN_PREVIEW_SCORE = 0.4


class DetectorTargets(NamedTuple):
    """The targets of the detector's cells, with or without a leading batch dimension."""

    heatmap: Tensor  # (h, w) 1 at the cell nearest to a face's center
    box_parameters: Tensor  # (4, h, w) the center's offset in cells, and the log width and height in anchors
    valid_mask: Tensor  # (h, w) 0 where a detection is not penalized


def make_detector_targets(boxes: CenterBoxes) -> DetectorTargets:
    """Return the targets of one crop with `boxes`. Uncertain, cut off and out-of-range boxes are ignored."""
    cell_centers = (np.arange(DETECTOR_CROP_SIZE_PX // DETECTOR_STRIDE_PX) + 0.5) * DETECTOR_STRIDE_PX
    heatmap = np.zeros((len(cell_centers),) * 2, np.float32)
    box_parameters = np.zeros((4, *heatmap.shape), np.float32)
    valid_mask = np.ones_like(heatmap)
    min_height, max_height = FACE_HEIGHT_RANGE_PX
    for x, y, width, height, score in boxes:
        dx, dy = np.meshgrid(x - cell_centers, y - cell_centers)
        is_inside = 0 < x < DETECTOR_CROP_SIZE_PX and 0 < y < DETECTOR_CROP_SIZE_PX
        if score < MIN_TEACHER_FACE_SCORE or not min_height <= height <= max_height or not is_inside:
            valid_mask[np.hypot(dx, dy) < min(height, max_height) / 2 + _IGNORE_MARGIN_PX] = 0
            continue
        squared_distances = dx**2 + dy**2
        sigma = max(height / _HEATMAP_SIGMAS_PER_FACE, _MIN_HEATMAP_SIGMA_PX)
        heat = np.exp((squared_distances.min() - squared_distances) / (2 * sigma**2))
        offsets = (dx / DETECTOR_STRIDE_PX, dy / DETECTOR_STRIDE_PX)
        log_size = (np.log(width / ANCHOR_SIZE_PX), np.log(height / ANCHOR_SIZE_PX))
        is_nearest = heat > heatmap
        heatmap[is_nearest] = heat[is_nearest]
        box_parameters[:, is_nearest] = np.stack(np.broadcast_arrays(*offsets, *log_size))[:, is_nearest]
    return DetectorTargets(*map(torch.from_numpy, (heatmap, box_parameters, valid_mask)))


class FaceDetectorStage(Stage[DetectorNetwork]):
    name = "finder"
    network_class = DetectorNetwork
    presets: ClassVar = {
        "compact": Preset({"blocks": [1, 1, 1], "widths": [64, 48]}, images=100_000, batch=16, rate=1.5e-3),
        "smoke": Preset({"blocks": [1, 1, 1], "widths": [16, 16]}, images=24, batch=2, rate=2e-3, pretrained=False),
    }

    def __init__(self, dataset: PreparedDataset, network: DetectorNetwork, context: StageContext) -> None:
        super().__init__(dataset, network, context)
        network.config["any_roll"] = True  # also when continuing from weights that saw only upright faces
        self.scene_sampler = DetectorSceneSampler(dataset)

    def initialize_network(self) -> None:
        assert self.network.head.bias is not None
        self.network.head.bias.data[0] = _INITIAL_FACE_LOGIT

    def sample_batch(self, rng: np.random.Generator, batch_size: int) -> Batch:
        images, boxes = zip(*(self.scene_sampler.sample_example(rng) for _ in range(batch_size)), strict=True)
        targets = DetectorTargets(*map(torch.stack, zip(*map(make_detector_targets, boxes), strict=True)))
        return {"images": preprocess_images(images), "targets": targets}

    def compute_losses(self, network: DetectorNetwork, batch: Batch) -> StageOutput:
        output = network(batch["images"]).float()
        logits, box_parameters = output[:, 0], output[:, 1:]
        targets: DetectorTargets = batch["targets"]
        heatmap = targets.heatmap
        # CenterNet's focal loss, with every cell near a center counted as a positive.
        is_positive = heatmap > _MIN_POSITIVE_HEAT
        positive_loss = -functional.logsigmoid(logits) * (1 - logits.sigmoid()) ** _FOCAL_EXPONENT * is_positive
        negative_weights = (1 - heatmap) ** _NEGATIVE_DISCOUNT_EXPONENT * ~is_positive * targets.valid_mask
        negative_loss = -functional.logsigmoid(-logits) * logits.sigmoid() ** _FOCAL_EXPONENT * negative_weights
        box_loss = (box_parameters - targets.box_parameters).abs().sum(1) * heatmap * (heatmap > _MIN_BOX_LOSS_HEAT)
        positive_count = is_positive.sum().clamp(min=1)
        losses = {
            "miss": positive_loss.sum() / positive_count,
            "alarm": _FALSE_POSITIVE_LOSS_WEIGHT * negative_loss.sum() / positive_count,
            "box": _BOX_LOSS_WEIGHT * box_loss.sum() / positive_count,
        }
        return StageOutput(losses)

    def render_preview_images(self, network: DetectorNetwork, batch: Batch) -> list[np.ndarray]:
        tiles = denormalize_images(batch["images"])
        for tile, output in zip(tiles, network(batch["images"]).float().cpu(), strict=True):
            for box in decode_boxes(output, _MIN_PREVIEW_SCORE)[:, :4].clip(-len(tile), 2 * len(tile)).astype(int):
                cv2.rectangle(tile, box.tolist(), (0, 255, 0))
        return tiles
