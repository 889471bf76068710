"""Label a result as synthetic, with IPTC's digital source type in XMP."""

import os
from typing import BinaryIO

from PIL import Image

SOURCE_TYPE_KEY = "digital_source_type"  # in a PIL image's `info`
SOURCE_TYPE_SAMPLED = "trainedAlgorithmicMedia"  # a face that is generated without a photo
SOURCE_TYPE_EDITED = "compositeWithTrainedAlgorithmicMedia"  # any other result
_PACKET_TEMPLATE = (
    '<?xpacket begin="" id="W5M0MpCehiHzreSzNTczkc9d"?><x:xmpmeta xmlns:x="adobe:ns:meta/">'
    '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
    '<rdf:Description rdf:about="" xmlns:Iptc4xmpExt="http://iptc.org/std/Iptc4xmpExt/2008-02-29/" '
    'Iptc4xmpExt:DigitalSourceType="http://cv.iptc.org/newscodes/digitalsourcetype/{}"/>'
    '</rdf:RDF></x:xmpmeta><?xpacket end="r"?>'
)
_XMP_BOX_UUID = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
_MP4_BOX_HEADER_BYTES = 24  # size, type and UUID


def build_xmp_packet(image: Image.Image) -> bytes:
    """Return the XMP packet that states the source type of `image`, or no bytes if that is None."""
    if image.info.get(SOURCE_TYPE_KEY, SOURCE_TYPE_EDITED) is None:
        return b""
    is_sampled = image.info.get(SOURCE_TYPE_KEY) == SOURCE_TYPE_SAMPLED
    return _PACKET_TEMPLATE.format(SOURCE_TYPE_SAMPLED if is_sampled else SOURCE_TYPE_EDITED).encode()


def embed_xmp_in_clip(file: BinaryIO, file_format: str, packet: bytes) -> None:
    """Add `packet` to the "mp4", "mov" or "gif" `file`, as part 3 of the XMP specification defines."""
    file.seek(-1 if file_format == "gif" else 0, os.SEEK_END)
    if file_format == "gif":
        file.write(b"\x21\xff\x0bXMP DataXMP" + packet + bytes([1, *range(255, -1, -1), 0]) + b";")
    else:
        file.write((_MP4_BOX_HEADER_BYTES + len(packet)).to_bytes(4, "big") + b"uuid" + _XMP_BOX_UUID + packet)
