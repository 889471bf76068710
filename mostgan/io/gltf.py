"""Serialize meshes, a skeleton, lights and an animation as binary glTF 2.0. Lengths are in meters."""

import json
import struct
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

_GL_COMPONENT_TYPES = {"float32": 5126, "uint32": 5125, "uint8": 5121}
_GL_ARRAY_BUFFER, _GL_ELEMENT_ARRAY_BUFFER = 34962, 34963
_GL_REPEAT, _GL_CLAMP_TO_EDGE = 10497, 33071
_ACCESSOR_TYPES = {1: "SCALAR", 2: "VEC2", 3: "VEC3", 4: "VEC4", 16: "MAT4"}
_HEADER_BYTES = 12
_LIGHTS_EXTENSION, _UNLIT_EXTENSION = "KHR_lights_punctual", "KHR_materials_unlit"


class GlbBuilder:
    """One GLB file. Each `add_` method returns the index of what it added."""

    def __init__(self) -> None:
        self.binary_chunk = bytearray()
        self.arrays: dict[str, list[Any]] = defaultdict(list)  # the document's top-level arrays
        self.lights: list[dict[str, Any]] = []
        self.extension_names: set[str] = set()

    def _add_item(self, array_name: str, item: dict[str, Any]) -> int:
        self.arrays[array_name].append(item)
        return len(self.arrays[array_name]) - 1

    def _add_buffer_view(self, content: bytes, target: int | None = None) -> int:
        view = {"buffer": 0, "byteOffset": len(self.binary_chunk), "byteLength": len(content)}
        self.binary_chunk.extend(content + bytes(-len(content) % 4))
        return self._add_item("bufferViews", view | ({"target": target} if target else {}))

    def _add_accessor(self, values: np.ndarray, target: int | None = None, is_sparse: bool = False) -> int:
        """Add `values` (N, C). A sparse accessor stores only the rows that are not zero."""
        values = values.astype({"f": "<f4", "i": "<u4", "u": "u1"}[values.dtype.kind])
        accessor: dict[str, Any] = {
            "componentType": _GL_COMPONENT_TYPES[values.dtype.name],
            "count": len(values),
            "type": _ACCESSOR_TYPES[values.shape[1]],
            "min": values.min(0).tolist(),
            "max": values.max(0).tolist(),
        }
        if is_sparse:
            indices = np.union1d(np.flatnonzero(values.any(1)), [0]).astype("<u4")  # it cannot be empty
            index_view, value_view = (self._add_buffer_view(array.tobytes()) for array in (indices, values[indices]))
            accessor["sparse"] = {
                "count": len(indices),
                "indices": {"bufferView": index_view, "componentType": _GL_COMPONENT_TYPES["uint32"]},
                "values": {"bufferView": value_view},
            }
        else:
            accessor["bufferView"] = self._add_buffer_view(values.tobytes(), target)
        return self._add_item("accessors", accessor)

    def add_texture(self, jpeg: bytes) -> int:
        """Add a texture that repeats horizontally."""
        source = self._add_item("images", {"bufferView": self._add_buffer_view(jpeg), "mimeType": "image/jpeg"})
        sampler = self._add_item("samplers", {"wrapS": _GL_REPEAT, "wrapT": _GL_CLAMP_TO_EDGE})
        return self._add_item("textures", {"source": source, "sampler": sampler})

    def add_material(self, name: str, roughness: float | None = None, texture: int | None = None) -> int:
        """Add a two-sided dielectric material. Without a `roughness` it is unlit."""
        parameters: dict[str, Any] = {"metallicFactor": 0, "roughnessFactor": 1 if roughness is None else roughness}
        material = {"name": name, "pbrMetallicRoughness": parameters, "doubleSided": True}
        if texture is not None:
            parameters["baseColorTexture"] = {"index": texture}
        if roughness is None:
            material["extensions"] = {_UNLIT_EXTENSION: {}}
            self.extension_names.add(_UNLIT_EXTENSION)
        return self._add_item("materials", material)

    def add_mesh(
        self,
        name: str,
        attributes: Mapping[str, np.ndarray],
        triangles: np.ndarray,
        material: int,
        targets: Mapping[str, Mapping[str, np.ndarray]] | None = None,
        target_weights: Sequence[float] = (),
    ) -> int:
        """`attributes` are (V, C), by their glTF names. `targets` maps a morph target's name to such offsets."""
        primitive: dict[str, Any] = {
            "attributes": {key: self._add_accessor(values, _GL_ARRAY_BUFFER) for key, values in attributes.items()},
            "indices": self._add_accessor(triangles.reshape(-1, 1), _GL_ELEMENT_ARRAY_BUFFER),
            "material": material,
        }
        mesh: dict[str, Any] = {"name": name, "primitives": [primitive]}
        if targets:
            primitive["targets"] = [
                {key: self._add_accessor(offsets, is_sparse=True) for key, offsets in target.items()}
                for target in targets.values()
            ]
            mesh |= {"weights": list(target_weights), "extras": {"targetNames": list(targets)}}
        return self._add_item("meshes", mesh)

    def add_node(self, name: str, parent: int | None = None, **properties: Any) -> int:
        index = self._add_item("nodes", {"name": name, **properties})
        if parent is not None:
            self.arrays["nodes"][parent].setdefault("children", []).append(index)
        return index

    def add_skin(self, joints: Sequence[int], positions: np.ndarray) -> int:
        """Add a skin whose nodes `joints` are bound unrotated, at `positions` (J, 3)."""
        matrices = np.tile(np.eye(4), (len(joints), 1, 1))
        matrices[:, 3, :3] = -positions  # column-major
        inverse_bind_matrices = self._add_accessor(matrices.reshape(-1, 16))
        return self._add_item("skins", {"joints": list(joints), "inverseBindMatrices": inverse_bind_matrices})

    def add_directional_light(self, name: str, rotation: Sequence[float], color: Sequence[float], lux: float) -> int:
        """Add the node of a light that shines along -z, after the quaternion `rotation`. `color` is linear."""
        self.lights.append({"name": name, "type": "directional", "color": list(color), "intensity": lux})
        self.extension_names.add(_LIGHTS_EXTENSION)
        extensions = {_LIGHTS_EXTENSION: {"light": len(self.lights) - 1}}
        return self.add_node(name, rotation=list(rotation), extensions=extensions)

    def add_animation(self, name: str, seconds: np.ndarray, tracks: Mapping[tuple[int, str], np.ndarray]) -> int:
        """`tracks` maps a node and its property, "rotation" or "weights", to values (T, C) at the times `seconds`."""
        times, samplers, channels = self._add_accessor(seconds[:, None]), [], []
        for index, ((node, path), values) in enumerate(tracks.items()):
            output = self._add_accessor(values.reshape(-1, 1) if path == "weights" else values)
            samplers.append({"input": times, "output": output})
            channels.append({"sampler": index, "target": {"node": node, "path": path}})
        return self._add_item("animations", {"name": name, "samplers": samplers, "channels": channels})

    def to_bytes(self) -> bytes:
        """Return the file, with one scene of all the nodes that have no parent."""
        nodes = self.arrays["nodes"]
        children = {child for node in nodes for child in node.get("children", ())}
        document: dict[str, Any] = {
            "asset": {"version": "2.0", "generator": "mostgan"},
            "scene": 0,
            "scenes": [{"nodes": [index for index in range(len(nodes)) if index not in children]}],
            "buffers": [{"byteLength": len(self.binary_chunk)}],
            **self.arrays,
        }
        if self.extension_names:
            document["extensionsUsed"] = sorted(self.extension_names)
        if self.lights:
            document["extensions"] = {_LIGHTS_EXTENSION: {"lights": self.lights}}
        text = json.dumps(document, separators=(",", ":"), allow_nan=False).encode()
        chunks = (text + b" " * (-len(text) % 4), b"JSON"), (bytes(self.binary_chunk), b"BIN\0")
        body = b"".join(struct.pack("<I4s", len(content), chunk_type) + content for content, chunk_type in chunks)
        return struct.pack("<4sII", b"glTF", 2, _HEADER_BYTES + len(body)) + body
