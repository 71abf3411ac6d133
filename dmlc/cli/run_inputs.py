"""The files that `dmlc run` reads."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from dmlc.errors import Error, did_you_mean
from dmlc.files import explained
from dmlc.frontend.weight_files import read_array, read_arrays
from dmlc.runtime import video
from dmlc.runtime.frames import Frame
from dmlc.runtime.pictures import is_picture_name

ARCHIVES = (".npz", ".safetensors")


class Item(NamedTuple):
    """The inputs of one run."""

    # What its results are called in a folder.
    stem: str
    values: dict[str, Any]
    time: video.Time = None


def split_name(text: str, names: Collection[str], kind: str) -> tuple[str | None, Path]:
    """From `NAME=FILE` or `FILE`, either of which may hold a `=` of its own."""
    for name in sorted(names, key=len, reverse=True):
        if text.startswith(f"{name}="):
            return name, Path(text[len(name) + 1 :])
    name, named, _ = text.partition("=")
    if named and not Path(text).exists() and not re.search(r"[/\\]", name):
        raise Error(f"there is no {kind} {name!r}", hint=did_you_mean(name, names))
    return None, Path(text)


def only_name(names: Collection[str], kind: str, path: Path) -> str:
    if len(names) != 1:
        raise Error(f"say which {kind} {path} is, as in NAME={path}", hint=f"the {kind}s are: {', '.join(names)}")
    return next(iter(names))


class Inputs:
    """A folder or a video gives one run for each of its frames; any other file is the same in every run."""

    def __init__(self, arguments: Sequence[str], required: Collection[str], optional: Collection[str]) -> None:
        self.files: list[Path] = []
        self.video: video.VideoReader | None = None
        self._fixed: dict[str, Any] = {}
        self._series: dict[str, list[Path] | video.VideoReader] = {}
        for argument in arguments:
            name, path = split_name(argument, [*required, *optional], "input")
            with explained("read", path):
                path.stat()
            self.files.append(path)
            for key, value in self._open(name, path, required, optional).items():
                if key in self._fixed or key in self._series:
                    raise Error(f"the input {key!r} is given twice")
                (self._series if isinstance(value, list | video.VideoReader) else self._fixed)[key] = value

    @property
    def is_series(self) -> bool:
        return bool(self._series)

    @property
    def count(self) -> int | None:
        first = next(iter(self._series.values()), [Path()])
        return len(first) if isinstance(first, list) else first.count

    def __iter__(self) -> Iterator[Item]:
        if not self._series:
            yield Item(self.files[0].stem if self.files else "result", self._fixed)
        for frames in zip_longest(*(_frames(source) for source in self._series.values())):
            if any(frame is None for frame in frames):
                raise Error(f"the inputs {' and '.join(map(repr, self._series))} differ in their number of frames")
            values = {name: value for name, (_, value, _) in zip(self._series, frames)}
            yield Item(frames[0][0], self._fixed | values, frames[0][2])

    def _open(
        self, name: str | None, path: Path, required: Collection[str], optional: Collection[str]
    ) -> dict[str, Any]:
        if path.suffix.lower() in ARCHIVES and not path.is_dir():
            arrays = read_arrays(path)
            wanted = [name] if name else [*required, *optional]
            if found := {key: arrays[key] for key in wanted if key in arrays}:
                return found
            if len(arrays) != 1:
                raise Error(
                    f"{path} has no array named {' or '.join(map(repr, wanted))}", hint=f"it has: {', '.join(arrays)}"
                )
            return {name or only_name(required, "input", path): next(iter(arrays.values()))}
        name = name or only_name(required, "input", path)
        if path.is_dir():
            files = _listed(path)
            self.files += files
            return {name: files}
        if path.suffix.lower() in video.SUFFIXES:
            reader = video.VideoReader(path)
            self.video = self.video or reader
            return {name: reader}
        return {name: _read(path)}


def _listed(folder: Path) -> list[Path]:
    """In the order that people count: frame2 comes before frame10."""
    with explained("read", folder):
        files = [x for x in folder.iterdir() if x.is_file() and not x.name.startswith(".")]
    files = [x for x in files if x.suffix.lower() == ".npy" or is_picture_name(x)]
    if not files:
        raise Error(f"{folder} holds no pictures and no .npy files")
    return sorted(files, key=lambda x: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), x.name.lower()), x.name))


def _read(path: Path) -> Any:
    return read_array(path) if path.suffix.lower() == ".npy" else Frame(path)


def _frames(source: list[Path] | video.VideoReader) -> Iterator[tuple[str, Any, video.Time]]:
    if isinstance(source, list):
        return ((path.stem, _read(path), None) for path in source)
    return ((f"{index:06}", Frame(pixels), time) for index, (pixels, time) in enumerate(source))
