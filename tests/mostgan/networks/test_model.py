import torch

from mostgan.networks.model import FACE_MODEL_CONFIGS, FaceModel

RESNET18_PARAMETER_COUNT = 11_176_512  # without the classifier


def count_parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


def test_paper_config_has_published_layer_sizes():
    with torch.device("meta"):
        model = FaceModel(**FACE_MODEL_CONFIGS["paper"])
    encoders = model.shape_encoder, model.albedo_encoder, model.light_encoder, model.pose_encoder
    assert [encoder.head.out_features for encoder in encoders] == [150, 200, 27, 6]
    for encoder in encoders:
        assert count_parameters(encoder) - count_parameters(encoder.head) == RESNET18_PARAMETER_COUNT
    channel_counts = [(16, 32), (32, 64), (64, 64), (64, 64), (64, 64), (64, 3)]
    expected_shapes = [(out_channels, in_channels, 4, 4) for in_channels, out_channels in channel_counts]
    assert [conv.weight.shape for conv in model.shape_generator.convs] == expected_shapes
    assert model.albedo_generator.constant.shape == (512, 4, 4) and model.albedo_generator.pixel_shuffle_factor == 1
