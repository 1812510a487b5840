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
        if not any(self._is_beside(other, gap, step) for step in {*self._steps, *other._steps} - {0}):
            raise ValueError(f"{self.name} overlaps {other.name}; pass separate arrays")

    def _is_beside(self, other: "Region", gap: int, least: int) -> bool:
        """Whether they take different parts of each row, where steps from `least` bytes on leave a row."""
        pitch = math.gcd(*(step for step in (*self._steps, *other._steps) if abs(step) >= abs(least)))
        widths = []
        for region in (self, other):
            within = [
                (n - 1) * s for n, s in zip(region._shape, region._steps, strict=True) if abs(s) < abs(least)
            ]
            if any(reach < 0 for reach in within):
                return False
            widths.append(sum(within) + region._size)
        return widths[0] <= gap % pitch <= pitch - widths[1]
