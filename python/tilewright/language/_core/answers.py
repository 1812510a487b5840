"""What the tracer asks the compiler about layouts and types.

The answers are kept on disk beside the kernels, so a process that finds its kernels there never loads LLVM.
"""

import contextlib
import functools
import hashlib
import json
from collections import deque
from collections.abc import Callable
from typing import Any

from tilewright._errors import CompileError
from tilewright.compiler import Layout, _types
from tilewright.compiler._types import Boxes
from tilewright.language._core import cache as _cache
from tilewright.language._core import ir
from tilewright.language._core.trace import KernelError

_unsaved: deque[tuple[str, bytes]] = deque(maxlen=4096)


def _sealed(name: str, text: bytes) -> bytes:
    return hashlib.sha256(name.encode() + text).hexdigest().encode() + b"\n" + text


@functools.lru_cache(maxsize=4096)
def _outcome(ask: Callable[..., Any], *question: Any) -> tuple[Any, str | None]:
    """What `ask` gives, as it comes back from JSON, or else the cause of its error."""
    name = f"{_cache.key_of(ask.__name__, *question)}.answer"
    data = _cache.read(name) or b""
    text = data.partition(b"\n")[2]
    if data != _sealed(name, text):
        try:
            text = json.dumps([ask(*question), None]).encode()
        except CompileError as error:
            text = json.dumps([None, str(error).splitlines()[0].partition("error: ")[2]]).encode()
        _unsaved.append((name, _sealed(name, text)))
    answer, refusal = json.loads(text)
    return answer, refusal


def _answer(ask: Callable[..., Any], *question: Any) -> Any:
    answer, refusal = _outcome(ask, *question)
    if refusal is not None:
        raise KernelError(refusal)
    return answer


def save() -> None:
    """Writes the new answers to the cache. Call it outside a kernel, whose fault no trouble there is."""
    with contextlib.suppress(IndexError):  # Another thread may take the last one.
        while True:
            _cache.write(*_unsaved.popleft())


def _parse_layout(text: str, shape: tuple[int, ...]) -> tuple[str, dict[str, Any]]:
    parsed = Layout.parse(text, shape)
    return parsed.attribute, parsed._bases


def layout(text: str, shape: tuple[int, ...]) -> Layout:
    """`Layout.parse`, but it raises KernelError."""
    attribute, bases = _answer(_parse_layout, text, shape)
    return Layout(attribute, shape, bases)


def checked_type(text: str) -> ir.Type:
    """Raises KernelError with the verifier's message if there is no such type."""
    _answer(_types.check_type, text)
    return ir.Type(text)


def boxes_of(descriptor: ir.Type) -> Boxes:
    """The boxes that the compiler chooses for a `!hopper.descriptor`."""
    return Boxes(*_answer(_types.check_type, str(descriptor)))
