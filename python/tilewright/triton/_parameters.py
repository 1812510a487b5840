"""The run-time parameters of a Triton kernel, with tuples taken apart and constants left out."""

import functools
import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilewright.runtime._arrays import numpy_dtype

_FLOATS = {"fp16": "float16", "bf16": "bfloat16", "fp32": "float32", "fp64": "float64"}
_FLOATS |= {"f16": "float16", "f32": "float32", "f64": "float64"}  # As a file of IR spells them.


class Leaf(NamedTuple):
    """One pointer, descriptor or number."""

    name: str  # As the user would write it, such as "sizes[1]".
    type: str  # Triton's, such as "*fp32", "u64" or "tensordesc<fp16[64, 64]>".
    path: tuple[int, ...]  # Its position among the launch's arguments, and then in each tuple.

    @property
    def is_pointer(self) -> bool:
        return self.type.startswith("*")

    @property
    def is_descriptor(self) -> bool:
        return self.type.startswith("tensordesc")

    def among(self, arguments: Sequence[Any]) -> Any:
        return functools.reduce(operator.getitem, self.path, arguments)

    def number(self, value: Any) -> Any:
        """A numpy scalar with the bits that Triton's launcher would pass."""
        try:
            if self.type == "bf16":  # Triton cuts it short, and does not round.
                return np.uint16(np.float32(value).view(np.uint32) >> 16).view(numpy_dtype("bfloat16"))
            if self.type in _FLOATS:
                with np.errstate(over="ignore"):
                    return np.dtype(_FLOATS[self.type]).type(float(value))
            bits, whole = max(int(self.type[1:]), 8), operator.index(value)
            if self.type[0] == "u" or self.type == "i1":
                return np.dtype(f"uint{bits}").type(whole % 2**bits)
            return np.dtype(f"int{bits}").type(whole)
        except (TypeError, OverflowError) as error:
            raise type(error)(
                f"argument `{self.name}` has the type {self.type}, and cannot take {value!r}"
            ) from None


def leaves_of(compiled: Any) -> list[Leaf]:
    def walk(name: str, kind: Any, path: tuple[int, ...]) -> Iterator[Leaf]:
        if isinstance(kind, tuple):
            steps = [f".{field}" for field in getattr(kind, "_fields", ())]
            for index, item in enumerate(kind):
                yield from walk(name + (steps[index] if steps else f"[{index}]"), item, (*path, index))
        elif kind != "constexpr":
            yield Leaf(name, kind, path)

    signature = enumerate(compiled.src.signature.items())
    return [leaf for index, (name, kind) in signature for leaf in walk(str(name), kind, (index,))]
