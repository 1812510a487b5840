"""The cache on disk. An entry is one file, written atomically; whoever finds it damaged makes it again."""

import contextlib
import functools
import hashlib
import importlib.metadata
import os
import re
import time
import warnings
from pathlib import Path

import tilewright
from tilewright import _mlir
from tilewright._files import DRAFT_NAME, write_atomically

_ENTRY_NAME = re.compile(r"[0-9a-f]{64}\.(kernel|choice|answer)")
_USUAL_MEGABYTES = 512
_LONGEST_WRITE = 3600  # Seconds, after which a draft has surely lost its writer.
_room: dict[tuple[Path, int], int] = {}  # For a folder and a limit, the bytes to write before the next look.


def _limit() -> int:
    """In bytes."""
    text = os.environ.get("TILEWRIGHT_CACHE_MB") or str(_USUAL_MEGABYTES)
    if not re.fullmatch(r"[0-9]{1,15}(\.[0-9]*)?", text):
        raise ValueError(f"TILEWRIGHT_CACHE_MB is {text!r}; give a number of megabytes, such as 512")
    return int(float(text) * 2**20)


def _folder() -> Path | None:
    chosen = os.environ.get("TILEWRIGHT_CACHE_DIR")
    if chosen is not None:
        return Path(chosen) if chosen else None
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "tilewright")


@functools.cache
def _compiler() -> str:
    """Tells builds apart, even those of one version. Triton's version stands for ptxas and libdevice."""
    return f"{tilewright.__version__} {_mlir.build_stamp()} {importlib.metadata.version('triton')}"


def key_of(*parts: object) -> str:
    return hashlib.sha256(repr((_compiler(), *parts)).encode(errors="surrogatepass")).hexdigest()


def read(name: str) -> bytes | None:
    if (folder := _folder()) is None:
        return None
    data = None
    with contextlib.suppress(OSError):
        data = (folder / name).read_bytes()
        os.utime(folder / name)  # Marks it as used.
    return data


def _prune(folder: Path, most: int) -> None:
    """Removes stray drafts, and the entries that were used least lately until `most` bytes remain.

    The folder may be shared: other processes prune it too, and files of other names are not ours.
    """
    entries = []
    for name in os.listdir(folder):
        with contextlib.suppress(OSError):
            if _ENTRY_NAME.fullmatch(name):
                status = os.stat(os.path.join(folder, name))
                entries.append((status.st_mtime_ns, status.st_size, name))
            elif (
                DRAFT_NAME.fullmatch(name) and (folder / name).stat().st_mtime < time.time() - _LONGEST_WRITE
            ):
                (folder / name).unlink()
    for _, size, name in sorted(entries, reverse=True):
        most -= size
        if most < 0:
            with contextlib.suppress(OSError):
                (folder / name).unlink()


def write(name: str, data: bytes) -> None:
    """A cache that cannot be written costs time, but stops nothing."""
    if (folder := _folder()) is None:
        return
    limit = _limit()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(folder / name, data)
        # Listing a large folder takes longer than a small compile, so each look makes room for many writes.
        _room[folder, limit] = _room.get((folder, limit), 0) - len(data)
        if _room[folder, limit] < 0:
            _room[folder, limit] = limit // 8
            _prune(folder, limit - limit // 8)
    except OSError as error:
        warnings.warn(
            f"cannot write the kernel cache in {folder} ({error.strerror}); set TILEWRIGHT_CACHE_DIR to "
            "another folder, or to nothing to turn the cache off",
            RuntimeWarning,
            stacklevel=1,
        )
