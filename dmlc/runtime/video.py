"""Video files, frame by frame, through PyAV."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from dmlc.errors import Error, import_extra, warn

SUFFIXES = frozenset({".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".mpg", ".mpeg", ".ts"})

# In seconds. None where the frames have no times of their own.
Time = Fraction | None
_BT709 = 1
_BITS_PER_PIXEL = 0.3


class VideoReader:
    def __init__(self, path: Path) -> None:
        self.path = path
        with _opened(path) as container:
            if not container.streams.video:
                raise Error(f"{path} has no video stream")
            stream = container.streams.video[0]
            self.rate: Fraction | None = stream.guessed_rate
            self.time_base: Fraction = stream.time_base
            self.count: int | None = stream.frames or None

    def __iter__(self) -> Iterator[tuple[np.ndarray, Time]]:
        """Upright RGB frames, each with its time."""
        with _opened(self.path) as container:
            container.streams.video[0].thread_type = "AUTO"
            for frame in container.decode(video=0):
                pixels = np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90))
                yield pixels, None if frame.pts is None else frame.pts * self.time_base


class VideoWriter:
    """Encodes with the container's usual codec. It takes frame times and sound from `source`."""

    def __init__(self, path: Path, rate: Fraction, source: VideoReader | None, stack: ExitStack) -> None:
        self._av, self._rate, self._count = import_extra("av", "video"), rate, 0
        self._container = stack.enter_context(_opened(path, "w"))
        self._stream = self._container.add_stream(self._container.default_video_codec, rate)
        self._sounds: dict[int, Any] = {}
        self._packets: Iterator[Any] = iter(())
        # AVI has one rate and no times.
        self._timed = source is not None and path.suffix.lower() != ".avi"
        if source:
            self._copy_sound(stack.enter_context(_opened(source.path)))
        if source and self._timed and self._stream.name not in ("mpeg1video", "mpeg2video", "mpeg4"):
            self._stream.codec_context.time_base = source.time_base

    def write(self, pixels: np.ndarray, time: Time) -> None:
        stream, (height, width) = self._stream, pixels.shape[:2]
        if not self._count:
            stream.width, stream.height, stream.pix_fmt = (
                width,
                height,
                "yuv444p" if (width | height) & 1 else "yuv420p",
            )
            stream.codec_context.colorspace = _BT709
            # The encoders' own defaults would smear away what a model has just added.
            if stream.name in ("libx264", "libvpx-vp9"):
                stream.options = {"crf": "18"}
            else:
                stream.bit_rate = round(width * height * self._rate * _BITS_PER_PIXEL)
        if (width, height) != (stream.width, stream.height):
            raise Error(f"a video's frames have one size, and {width}x{height} follows {stream.width}x{stream.height}")
        frame = self._av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24" if pixels.ndim == 3 else "gray")
        frame = frame.reformat(format=stream.pix_fmt, dst_colorspace="ITU709", dst_color_range="MPEG")
        time = time if time is not None and self._timed else self._count / self._rate
        frame.time_base = stream.codec_context.time_base or 1 / self._rate
        frame.pts = round(time / frame.time_base)
        self._count += 1
        self._container.mux(stream.encode(frame))
        self._mux_sound(time)

    def finish(self) -> None:
        self._container.mux(self._stream.encode())
        self._mux_sound(None)

    def _copy_sound(self, original: Any) -> None:
        for sound in original.streams.audio:
            try:
                self._sounds[sound.index] = self._container.add_stream_from_template(sound)
            except ValueError:
                warn(f"the {sound.name} sound is left out: this kind of file cannot hold it")
        if self._sounds:
            self._packets = (
                x for x in original.demux([original.streams[i] for i in self._sounds]) if x.dts is not None
            )

    def _mux_sound(self, until: Time) -> None:
        """Keeps pace with the pictures, so that the muxer has little to hold back."""
        for packet in self._packets:
            time = packet.dts * packet.time_base
            packet.stream = self._sounds[packet.stream.index]
            self._container.mux(packet)
            if until is not None and time > until:
                break


@contextmanager
def _opened(path: Path, mode: str = "r") -> Iterator[Any]:
    av = import_extra("av", "video")
    try:
        # FFmpeg would take a name with a colon for a URL, and follow those in a playlist.
        with av.open(f"file:{path}", mode, container_options={"protocol_whitelist": "file"}) as container:
            yield container
    except av.FFmpegError as error:
        raise Error(f"cannot {f'read {path}' if mode == 'r' else 'write the video'}: {error.strerror}") from error
