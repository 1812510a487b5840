"""The cache on disk. An entry is one file, written atomically; whoever finds it damaged makes it again."""

import functools
import hashlib
import importlib.metadata
import os
import warnings
from pathlib import Path

import tilewright
from tilewright._files import write_atomically
from tilewright.compiler._context import native


def _folder() -> Path | None:
    chosen = os.environ.get("TILEWRIGHT_CACHE_DIR")
    if chosen is not None:
        return Path(chosen) if chosen else None
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tilewright")


@functools.cache
def _compiler() -> str:
    """Tells builds apart, even those of one version. Triton's version stands for ptxas and libdevice."""
    built = os.stat(native.__file__)
    return (
        f"{tilewright.__version__} {built.st_size} {built.st_mtime_ns} {importlib.metadata.version('triton')}"
    )


def key_of(*parts: object) -> str:
    return hashlib.sha256(repr((_compiler(), *parts)).encode(errors="surrogatepass")).hexdigest()


def read(name: str) -> bytes | None:
    folder = _folder()
    try:
        return None if folder is None else (folder / name).read_bytes()
    except OSError:
        return None


def write(name: str, data: bytes) -> None:
    """A cache that cannot be written costs time, but stops nothing."""
    if (folder := _folder()) is None:
        return
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(folder / name, data)
    except OSError as error:
        warnings.warn(
            f"cannot write the kernel cache in {folder} ({error.strerror}); set TILEWRIGHT_CACHE_DIR to "
            "another folder, or to nothing to turn the cache off",
            RuntimeWarning,
            stacklevel=1,
        )
