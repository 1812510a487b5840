"""Writing files so that no reader ever sees half of one."""

import os
import re
import uuid
from pathlib import Path

DRAFT_NAME = re.compile(r"\.[0-9a-f]{32}\.tmp")  # Only a writer that was killed leaves such a file behind.


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    """Replaces the file at `path` in one step. If that fails, the old file stays and OSError is raised."""
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            Path(path).write_bytes(data)  # A pipe or a device, such as /dev/stdout, must not be replaced.
        else:
            _replace(Path(os.path.realpath(path)), data)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


def _replace(target: Path, data: bytes) -> None:
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        draft.write_bytes(data)
        draft.replace(target)
    finally:
        if draft.exists():
            draft.unlink()
