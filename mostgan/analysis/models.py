"""Load and assemble the inference models of a weights directory."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from mostgan.analysis.face_encoder import FaceEncoder
from mostgan.exemplars.face_bank import FaceBank
from mostgan.exemplars.side_bank import SideBank
from mostgan.hair.generator import HairGenerator
from mostgan.head.prior import HeadPrior
from mostgan.io.weights import load_network, load_network_or_bundled
from mostgan.networks.model import FaceModel
from mostgan.networks.sampler import FaceSampler
from mostgan.networks.side_refiner import SideRefiner
from mostgan.perception.landmarks import LandmarkNetwork
from mostgan.perception.occlusion import OcclusionNetwork
from mostgan.perception.segmentation import SegmentationNetwork
from mostgan.perception.traits import TraitNetwork
from mostgan.perception.verifier import FaceVerifier
from mostgan.refinement.inference import RefinerModels, refine_frames
from mostgan.refinement.output import RenderOutput
from mostgan.runtime.devices import CPU_DEVICE, offload_network, prepare_for_inference
from mostgan.runtime.fusion import fuse_batch_norms


@dataclass(eq=False)
class Models:
    """Loads each model on first access, so that `directory` needs only the files that a caller uses."""

    directory: Path
    device: torch.device = CPU_DEVICE

    def preload(self, *names: str) -> None:
        """Load the models `names` now, so that missing or damaged weights raise `WeightsError` early."""
        for name in names:
            getattr(self, name)

    @cached_property
    def prior(self) -> HeadPrior:
        return load_network(HeadPrior, self.directory)

    @cached_property
    def landmark_network(self) -> LandmarkNetwork:
        network = offload_network(fuse_batch_norms(load_network(LandmarkNetwork, self.directory)), self.device)
        prepare_for_inference(network.backbone, self.device, low_precision=True)
        return network

    @cached_property
    def verifier(self) -> FaceVerifier:
        network = fuse_batch_norms(load_network_or_bundled(FaceVerifier, self.directory))
        return offload_network(network, self.device)

    @cached_property
    def occlusion_network(self) -> OcclusionNetwork:
        network = fuse_batch_norms(load_network_or_bundled(OcclusionNetwork, self.directory))
        return offload_network(network, self.device, low_precision=True)

    @cached_property
    def trait_network(self) -> TraitNetwork:
        return offload_network(fuse_batch_norms(load_network_or_bundled(TraitNetwork, self.directory)), self.device)

    @cached_property
    def segmentation_network(self) -> SegmentationNetwork:
        network = fuse_batch_norms(load_network(SegmentationNetwork, self.directory))
        return offload_network(network, self.device, low_precision=True)

    @cached_property
    def face_model(self) -> FaceModel:
        return fuse_batch_norms(load_network(FaceModel, self.directory)).offload_networks(self.device)

    @cached_property
    def face_encoder(self) -> FaceEncoder:
        return FaceEncoder(self.prior, self.face_model, self.face_bank)

    @cached_property
    def sampler(self) -> FaceSampler:
        return load_network(FaceSampler, self.directory)

    @cached_property
    def hair_generator(self) -> HairGenerator:
        return load_network(HairGenerator, self.directory)

    @cached_property
    def side_refiner(self) -> SideRefiner:
        return load_network(SideRefiner, self.directory)

    @cached_property
    def face_bank(self) -> FaceBank:
        return load_network_or_bundled(FaceBank, self.directory)

    @cached_property
    def side_bank(self) -> SideBank:
        return load_network_or_bundled(SideBank, self.directory)

    @cached_property
    def frame_refiner(self) -> Callable[[RenderOutput], Tensor]:
        return functools.partial(refine_frames, models=RefinerModels(self.directory, self.device))
