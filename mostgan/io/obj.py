"""Serialize a textured mesh as Wavefront OBJ."""

import os

import numpy as np

from mostgan.core.errors import PhotoError


def encode_obj(
    stem: str, vertices: np.ndarray, triangles: np.ndarray, uv: np.ndarray, uv_triangles: np.ndarray, jpeg: bytes
) -> dict[str, bytes]:
    """Return the content of the texture, the material and the mesh, by filename.

    `triangles` (T, 3) index `vertices` (V, 3), and `uv_triangles` (T, 3) index `uv` (U, 2), whose origin is top left.
    """
    if len(f"{stem}.".splitlines()) > 1:
        raise PhotoError(f"an OBJ file cannot refer to a filename with a line break: {stem!r}")
    material_name, texture_name = f"{stem}.mtl", f"{stem}-texture.jpg"
    mesh = (
        f"mtllib {material_name}\nusemtl face\n"
        + _format_rows("v %.3f %.3f %.3f\n", vertices)
        + _format_rows("vt %.5f %.5f\n", uv * (1, -1) + (0, 1))
        + _format_rows("f %d/%d %d/%d %d/%d\n", np.dstack([triangles, uv_triangles]) + 1)
    )
    material = f"newmtl face\nKd 1 1 1\nKs 0 0 0\nmap_Kd {texture_name}\n"
    return {texture_name: jpeg, material_name: os.fsencode(material), f"{stem}.obj": os.fsencode(mesh)}


def _format_rows(template: str, values: np.ndarray) -> str:
    return template * len(values) % tuple(values.ravel().tolist())
