"""Copy the audio of a clip into a video that is being written."""

from collections.abc import Iterator
from fractions import Fraction

import av
from av.container import InputContainer, OutputContainer

from mostgan.io.video_decoding import list_audio_streams, to_fraction

_MP4_AUDIO_CODECS = ("aac", "mp3", "alac", "ac3", "eac3")
#: By output format, the codecs that are copied. Any other is encoded with the first.
_COPIED_CODECS = {
    "mp4": _MP4_AUDIO_CODECS,
    "mov": (*_MP4_AUDIO_CODECS, "pcm_s16le", "pcm_s16be", "pcm_s24le", "pcm_s24be"),
    "webm": ("opus", "vorbis"),
    "mkv": (*_MP4_AUDIO_CODECS, "opus", "vorbis", "flac", "pcm_s16le", "pcm_s24le"),
}
_ENCODER_NAMES = {"aac": "aac", "opus": "libopus"}
_SAMPLE_RATE_HZ, _BITS_PER_SECOND_PER_CHANNEL = 48_000, 80_000


class AudioCopier:
    """Muxes the audio streams of `source` into `output`, without their tags. `start` seconds become time 0."""

    def __init__(self, source: InputContainer, output: OutputContainer, file_format: str, start: Fraction) -> None:
        self.output, self.start = output, start
        self.output_streams: dict[int, av.AudioStream] = {}  # by source stream index
        self.encoded_indices: set[int] = set()
        streams, copied_codecs = list_audio_streams(source), _COPIED_CODECS[file_format]
        for stream in streams:
            if stream.codec_context.codec.canonical_name in copied_codecs:
                self.output_streams[stream.index] = output.add_stream_from_template(stream)
                continue
            channel_count = min(stream.codec_context.layout.nb_channels, 2)
            encoded = output.add_stream(
                _ENCODER_NAMES[copied_codecs[0]], _SAMPLE_RATE_HZ, layout=("mono", "stereo")[channel_count - 1]
            )
            assert isinstance(encoded, av.AudioStream)
            encoded.codec_context.bit_rate = _BITS_PER_SECOND_PER_CHANNEL * channel_count
            self.output_streams[stream.index] = encoded
            self.encoded_indices.add(stream.index)
        self.packets: Iterator[av.Packet] = (
            packet for packet in source.demux(tuple(streams)) if packet.pts is not None
        )
        self.next_packet = next(self.packets, None)

    def copy_until(self, end: Fraction | float) -> None:
        """Mux the packets that start before `end` seconds of the source."""
        while (packet := self.next_packet) is not None:
            assert packet.pts is not None
            time_base = to_fraction(packet.time_base)
            if packet.pts * time_base >= end:
                return
            packet.pts = packet.dts = packet.pts - round(self.start / time_base)
            if packet.pts >= 0 or not self.start:  # at the start of a file, the encoder's delay has negative times
                self._mux_packet(packet)
            self.next_packet = next(self.packets, None)

    def flush_encoders(self) -> None:
        for index in sorted(self.encoded_indices):
            self.output.mux(self.output_streams[index].encode())

    def _mux_packet(self, packet: av.Packet) -> None:
        stream = self.output_streams[packet.stream_index]
        if packet.stream_index not in self.encoded_indices:
            packet.stream = stream
            self.output.mux(packet)
            return
        for frame in packet.decode():
            assert isinstance(frame, av.AudioFrame)
            self.output.mux(stream.encode(frame))
