"""The files that `dmlc run` writes. None takes its place until all are whole."""

import os
import zipfile
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

from dmlc.cli.run_inputs import Inputs, Item, only_name, split_name
from dmlc.dims import Expr
from dmlc.dml.program import Port
from dmlc.errors import Error, warn
from dmlc.files import explained, refuse_overwrite, replacing
from dmlc.pixels import Pixels
from dmlc.runtime import video
from dmlc.runtime.frames import reordered
from dmlc.runtime.pictures import is_picture_name, write_picture

Results = Mapping[str, np.ndarray]
_DEFAULT_RATE = Fraction(30)
_SAVERS = min(os.cpu_count() or 1, 16)


class Outputs(ExitStack):
    """`write` each run's results inside its `with` block. `protected` are files that must not be overwritten."""

    def __init__(
        self,
        arguments: Sequence[str],
        ports: Mapping[str, Port],
        inputs: Inputs,
        protected: Sequence[Path],
        rate: float | None,
    ) -> None:
        super().__init__()
        self._ports, self._inputs, self._rate = ports, inputs, rate
        self._protected = {path.resolve() for path in protected}
        self._targets = [split_name(argument, ports, "output") for argument in arguments]
        refuse_overwrite([path for _, path in self._targets], protected)
        self._written: set[Path] = set()
        self._savers = ThreadPoolExecutor(_SAVERS)
        self._saving: deque[tuple[Path, Future[None]]] = deque()
        self._videos: dict[Path, video.VideoWriter] = {}
        # The format of each output that is wanted as pictures.
        self.pixels: dict[str, str] = {}
        self._tensors: set[str] = set()
        self._writers = [self._plan(name, path) for name, path in self._targets]
        for name in self._tensors & self.pixels.keys():
            raise Error(f"the output {name!r} cannot be written both as a picture and as an array in one run")

    def write(self, item: Item, results: Results) -> None:
        for writer in self._writers:
            writer(item, results)

    def __exit__(self, *exception: Any) -> bool | None:
        self._savers.shutdown(cancel_futures=True)
        return super().__exit__(*exception)

    def finish(self) -> None:
        self._await_saves(0)
        for writer in self._videos.values():
            writer.finish()

    def _plan(self, name: str | None, path: Path) -> Callable[[Item, Results], None]:
        suffix = path.suffix.lower()
        folder = path.is_dir() or not suffix
        if self._inputs.is_series and not folder and suffix not in video.SUFFIXES:
            raise Error(f"{path} is one file, and each frame has its own result", hint="give a folder or a video")
        if suffix == ".npz" and not folder:
            names = [name] if name else list(self._ports)
            self._tensors.update(names)
            return lambda _, results: self._save(path, _write_archive, {key: results[key] for key in names})
        port = self._ports[name or only_name(self._ports, "output", path)]
        # Scores of shape [1, 3, 1, 1] could be pictures too, but are not meant as such.
        looks_like_images = port.holds_images and all(isinstance(n, Expr) or n > 1 for n in port.shape[2:])
        if (folder and not (port.image or looks_like_images)) or (suffix == ".npy" and not folder):
            self._tensors.add(port.name)
            return lambda item, results: self._save(
                path / f"{item.stem}.npy" if folder else path, _write_array, results[port.name]
            )
        if not folder and suffix not in video.SUFFIXES and not is_picture_name(path, writable=True):
            raise Error(
                f"cannot write {path}: its suffix is unknown", hint="use .npy, .npz, a picture, a video or a folder"
            )
        if not port.pixels:
            self.pixels[port.name] = "gray8" if port.as_image().channels == "gray" else "rgb8"
        if suffix in video.SUFFIXES and not folder:
            return lambda item, results: self._video(path).write(_picture(port, results), item.time)
        return lambda item, results: self._save(
            path / f"{item.stem}.png" if folder else path, write_picture, _picture(port, results)
        )

    def _save(self, path: Path, write: Callable[[Path, Any], None], content: Any) -> None:
        """Compressing a picture takes far longer than a GPU takes to make it, so each core works on one."""
        self._saving.append((path, self._savers.submit(write, self._staged(path), content)))
        self._await_saves(_SAVERS)

    def _await_saves(self, leaving: int) -> None:
        while len(self._saving) > leaving:
            path, saved = self._saving.popleft()
            with explained("write", path):
                saved.result()

    def _staged(self, path: Path) -> Path:
        temporary, target = self.enter_context(replacing(path)), path.resolve()
        if target in self._protected:
            raise Error(f"{path} is also an input, and would be overwritten", hint="choose another output")
        if target in self._written:
            raise Error(f"two results would both be written to {path}")
        self._written.add(target)
        return temporary

    def _video(self, path: Path) -> video.VideoWriter:
        if path not in self._videos:
            source = None if self._rate else self._inputs.video
            rate = Fraction(self._rate).limit_denominator(1001) if self._rate else source and source.rate
            self._videos[path] = video.VideoWriter(self._staged(path), rate or _DEFAULT_RATE, source, self)
        return self._videos[path]


def _picture(port: Port, results: Results) -> np.ndarray:
    pixels = results[port.name]
    if not (port.image or port.value_range or port.pixels) and pixels.max() <= 1:
        warn(f"the picture is black: {port.name!r} is not marked as an image, so it was taken to be in 0..255")
    if port.pixels:
        if pixels.ndim != 4:
            raise Error(f"the output {port.name!r} was compiled with padded rows", hint="write it to a .npy file")
        pixels = pixels[..., 0] if pixels.shape[3] == 1 else reordered(pixels, port.pixels, Pixels("rgb8"))
    gray = port.pixels.format == "gray8" if port.pixels else port.as_image().channels == "gray"
    if pixels.ndim == (3 if gray else 4):
        if len(pixels) != 1:
            raise Error(
                f"the output {port.name!r} holds {len(pixels)} pictures, not one", hint="write it to a .npy file"
            )
        return pixels[0]
    return pixels


def _write_array(path: Path, array: np.ndarray) -> None:
    with path.open("wb") as file:
        np.save(file, array)


def _write_archive(path: Path, arrays: Results) -> None:
    """As `np.savez` does, which cannot take an array named `file`."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array)
