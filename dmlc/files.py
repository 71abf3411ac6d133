"""Reading and writing files so that a failure is explained and loses nothing."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from dmlc.errors import Error


@contextmanager
def explained(action: str, path: Path) -> Iterator[None]:
    """Report the operating system's refusal as a dmlc error."""
    try:
        yield
    except OSError as error:
        raise Error(f"cannot {action} {path}: {error.strerror or error}") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path, with the same suffix, that takes the place of `path` if the block succeeds."""
    expect_writable(path)
    target = _real(path)
    temporary = target.parent / f".{os.urandom(6).hex()}.partial{path.suffix}"
    with explained("write", path):
        new_folders = [folder for folder in target.parents if not folder.exists()]
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            yield temporary
            temporary.replace(target)
        except BaseException:
            with suppress(OSError):
                temporary.unlink(missing_ok=True)
                for folder in new_folders:
                    folder.rmdir()
            raise


def write_files(contents: Mapping[Path, str | bytes]) -> None:
    """Write every file in full before any of them replaces an earlier one."""
    with ExitStack() as stack:
        for path, content in contents.items():
            data = content.encode() if isinstance(content, str) else content
            stack.enter_context(replacing(path)).write_bytes(data)


def expect_writable(path: Path) -> None:
    """Long work asks first, so that it does not end in a refusal."""
    with explained("write", path):
        if path.exists() and not path.is_file():
            raise Error(f"cannot write {path}: it is {'a folder' if path.is_dir() else 'not a regular file'}")
        # A drive that is not there has no folder at all.
        folder = next((parent for parent in _real(path).parents if parent.exists()), Path(path.anchor))
        if not folder.is_dir() or not os.access(folder, os.W_OK):
            raise Error(f"cannot write {path}: {folder} is {'read-only' if folder.is_dir() else 'not a folder'}")


def refuse_overwrite(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    def identity(path: Path) -> tuple[int, int]:
        status = path.stat()
        return status.st_dev, status.st_ino

    sources = {identity(path) for path in inputs if path.exists()}
    for output in outputs:
        with explained("write", output):
            if (target := _real(output)).exists() and identity(target) in sources:
                raise Error(f"{output} is also an input, and would be overwritten", hint="choose another output")


def _real(path: Path) -> Path:
    """Where a write would land. `Path.resolve` would raise a RuntimeError on a loop of links."""
    return Path(os.path.realpath(path))


def relative_to(owner: Path, written: str) -> Path:
    """A path as typed inside the file `owner`, with either kind of slash."""
    return owner.parent / written.replace("\\", "/")


def stamp(path: Path) -> tuple[int, int] | None:
    """Changes whenever the file does. None if there is no such file."""
    status = path.stat() if path.exists() else None
    return status and (status.st_size, status.st_mtime_ns)
