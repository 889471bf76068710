import torch

from mostgan.head.texture import render_texture, stack_geometry_buffers, unwrap_to_atlas


def test_unwrapping_inverts_texture_rendering(editor, portrait):
    shell_attributes = editor.detail(portrait).appearance.shell_attributes
    buffer = stack_geometry_buffers([editor.models.face_encoder.shell.render_geometry_buffer(shell_attributes, 256)])
    coordinates = torch.linspace(0, 1, 64)
    texture = torch.stack([coordinates.expand(64, 64), coordinates[:, None].expand(64, 64)])[None]
    skin_mask = buffer.coverage * (buffer.opening_mask == 0)
    atlas, weights = unwrap_to_atlas(render_texture(texture, buffer), skin_mask, buffer, 64)
    assert ((atlas - texture).abs() * (weights > 2)).max() < 0.02 and (weights > 2).sum() > 1000
