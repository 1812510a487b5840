"""Checks that a kernel's outputs overlap neither themselves nor other arrays."""

import math
from typing import Any


class Region:
    """The bytes of an array that has elements, counted from its address."""

    def __init__(self, name: str, array: Any) -> None:
        """`array` has a dtype, a shape of four dimensions or fewer, and strides in elements."""
        self.name, self._size = name, array.dtype.itemsize
        # For four dimensions; a step is 0 where there is no second element.
        self._shape = (1, 1, 1, 1, *array.shape)[-4:]
        strides = (0, 0, 0, 0, *array.strides)[-4:]
        self._steps = [s * self._size * (n > 1) for n, s in zip(self._shape, strides, strict=True)]
        reaches = [(n - 1) * step for n, step in zip(self._shape, self._steps, strict=True)]
        self._start = sum(min(reach, 0) for reach in reaches)
        self._end = sum(max(reach, 0) for reach in reaches) + self._size

    def check_output(self) -> None:
        """Each stride must clear all that the smaller ones reach, as in any slice of a dense array."""
        reach = self._size
        for step, extent in sorted(zip(self._steps, self._shape, strict=True)):
            if extent > 1 and step < reach:
                fault = "a negative stride" if step < 0 else "strides that let its elements overlap"
                raise ValueError(f"{self.name} has {fault}; pass a contiguous array, or a slice of one")
            reach += (extent - 1) * step

    def check_apart(self, other: "Region", gap: int, may_be_same: bool = False) -> None:
        """`other` has an address `gap` bytes after this one's. Different columns of one matrix pass."""
        if not self._start - other._end < gap < self._end - other._start:
            return
        if may_be_same and not gap and (self._shape, self._steps) == (other._shape, other._steps):
            return
        pitch = math.gcd(*self._steps[:-1], *other._steps[:-1])
        own, others = ((r._shape[-1] - 1) * r._steps[-1] + r._size for r in (self, other))
        if not pitch or min(own, others) <= 0 or not own <= gap % pitch <= pitch - others:
            raise ValueError(f"{self.name} overlaps {other.name}; pass separate arrays")
