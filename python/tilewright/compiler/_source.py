"""Finds the text of what the user asked to compile."""

import os
from typing import Any, NamedTuple

from tilewright import _mlir
from tilewright._errors import CompileError

LARGEST_SOURCE = 16 << 20  # Bytes. The largest real kernels take under 1 MiB.


class Source(NamedTuple):
    """IR text, and the name by which messages and line information refer to it."""

    name: str
    text: str
    is_generated: bool = False  # By the tracer or the compiler, so that the reader need not check it.

    @classmethod
    def generated(cls, text: str) -> "Source":
        """Every op in such text has a location of its own."""
        return cls("<generated>", text, is_generated=True)


def read_source(source: Any) -> Source:
    """Reads a path, IR text or a module. Raises CompileError if there is no such text."""
    if _mlir.is_instance(source, "Module"):
        return checked_source("<module>", source.operation.get_asm(enable_debug_info=True, binary=True))
    if isinstance(source, str) and _is_text(source):
        return checked_source("<string>", source.encode(errors="surrogatepass"))
    if not isinstance(source, str | os.PathLike):
        raise TypeError(
            "expected a path, IR text or a Module of tilewright.dialects.ir, but got "
            f"{type(source).__qualname__}"
        )
    name = os.fsencode(source).decode(errors="replace")
    try:
        with open(source, "rb") as file:
            return checked_source(name, file.read(LARGEST_SOURCE + 1))
    except OSError as error:
        raise CompileError(f"{name}: error: cannot read the file: {error.strerror}") from None


def _is_text(source: str) -> bool:
    """A kernel has braces, and a file's name seldom has."""
    return not source.strip() or (any(c in source for c in "{\n\0") and not os.path.exists(source))


def checked_source(name: str, data: bytes) -> Source:
    if len(data) > LARGEST_SOURCE:
        raise CompileError(
            f"{name}: error: the IR is larger than the limit of {LARGEST_SOURCE >> 20} MiB; "
            "use loops in place of repeated code"
        )
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):  # As PowerShell saves text.
        data = data.decode("utf-16", errors="replace").encode()
    if b"\0" in data:
        raise CompileError(f"{name}: error: this is a binary file; pass the text of a .mlir or .ttgir file")
    return Source(name, data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n").replace("\r", "\n"))
