"""How packed weights in registers become floats."""

from typing import NamedTuple

import tilewright as tw
from tilewright.ops._products.fourbit.packing import BLOCK, UNIT, Weights

_FP4_BITS = 0x81C081C0  # Of two bfloat16: the sign, and the three around the lowest bit of the exponent.
# The low byte of a bfloat16 counts steps of 2**-133. Times these, its two codes count steps of 2**-14.
_STEPS, _STEP = (2.0**119, 2.0**115), 2.0**-14


def factor_for(weights: Weights, dtype: tw.DType) -> tw.Tile:
    """What the sums of products with a `Slab`'s floats are still to be multiplied by."""
    is_lowered = dtype == tw.bfloat16 and weights.scales.dtype != tw.uint8
    return tw.cast(weights.factor, tw.float32) * (1 / _STEP if is_lowered else 1)


class Slab(NamedTuple):
    """Some units' weights, still packed. Each tile is [blocks, units, x], as in `Weights`."""

    codes: tw.Tile
    scales: tw.Tile
    zeros: tw.Tile | None = None

    def scales_sums(self, dtype: tw.DType) -> bool:
        """Whether it takes fewer instructions to multiply by `integers`, and to scale a block's sums."""
        return self.scales.shape[-1] == UNIT and (dtype == tw.float16 or self.zeros is not None)

    def column_scales(self) -> tw.Tile:
        """As [blocks, columns, groups]."""
        return _by_column(self.scales)

    def integers(self, dtype: tw.DType) -> tw.Tile:
        """`code - zero`, as [blocks, columns, 128]."""
        zeros = 8 if self.zeros is None else _by_column(self.zeros).to(dtype)
        if dtype == tw.bfloat16:
            return self._linear(tw.full(self.column_scales().shape, 1, dtype), zeros)
        numbers = tw.unpack(self.codes, "uint4", dtype).reshape(-1, 4, 4, 2, 4).permute(0, 2, 4, 1, 3)
        numbers = numbers.reshape(self.codes.shape[0], -1, BLOCK)
        return numbers - (zeros if isinstance(zeros, int) else _spread(zeros))

    def weights(self, dtype: tw.DType) -> tw.Tile:
        """Likewise, with their scales."""
        if self.scales.dtype == tw.uint8:
            return self._fp4(dtype)
        scales = self.column_scales().to(dtype)
        if dtype == tw.bfloat16 and self.zeros is None:  # Only a power of two times a scale is exact.
            return self._linear(scales, 8)
        return self.integers(dtype) * _spread(scales)

    def _linear(self, scales: tw.Tile, zeros: tw.Tile | int) -> tw.Tile:
        """A mask makes a subnormal bfloat16 of a code, and one multiply-add then does all the rest."""
        words = self.codes.bitcast(tw.uint32)
        pairs = [x & mask for x in (words, words >> 8) for mask in (0x000F000F, 0x00F000F0)]
        steps = tw.stack([scales * step for step in _STEPS], -1)[:, :, :, None, :, None]
        steps = tw.broadcast_to(steps, (*scales.shape, BLOCK // 16 // scales.shape[-1], 2, 8))
        numbers = self._in_order(tw.stack(pairs, -1), tw.bfloat16)
        return tw.fma(numbers, steps.reshape(numbers.shape), _spread(scales * (zeros * -_STEP)))

    def _fp4(self, dtype: tw.DType) -> tw.Tile:
        words, exponents = self.codes.bitcast(tw.uint32), self.column_scales()
        pairs = [x & _FP4_BITS for x in (words, words << 6, words >> 6 | words << 26)]
        bits = tw.stack([*pairs, words << 4 & 0x81808180 | words >> 4 & 0x00400040], -1)
        if dtype == tw.bfloat16:
            scales = (exponents.to(tw.uint16) << 7).bitcast(dtype)
        else:  # Its exponent ends three bits further up, and has a bias of 15.
            bits = bits * 9 & 0x8E008E00
            scales = ((exponents.to(tw.uint32) << 23).bitcast(tw.float32) * 2.0**-112).to(dtype)
        return self._in_order(bits, dtype) * _spread(scales)

    def _in_order(self, pairs: tw.Tile, dtype: tw.DType) -> tw.Tile:
        """From the four pairs of each word."""
        numbers = pairs.bitcast(dtype).reshape(-1, 4, 4, 4, 2).permute(0, 2, 3, 1, 4)
        return numbers.reshape(self.codes.shape[0], -1, BLOCK)


def _by_column(values: tw.Tile) -> tw.Tile:
    return values.reshape(values.shape[0], -1, values.shape[-1] // UNIT)


def _spread(values: tw.Tile) -> tw.Tile:
    """From one for each group to one for each weight."""
    spread = tw.broadcast_to(values[..., None], (*values.shape, BLOCK // values.shape[-1]))
    return spread.reshape(*values.shape[:-1], BLOCK)
