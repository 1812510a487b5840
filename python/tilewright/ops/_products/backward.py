"""The kernels that a product's backward pass needs besides more products."""

import math
from collections.abc import Callable
from typing import Any

import tilewright as tw
from tilewright.ops import _arrays
from tilewright.ops._products.epilogue_steps import FUNCTIONS, GELU_CUBE, GELU_SCALE, gelu_tail, sigmoid
from tilewright.ops._products.reductions import last_end

_ROWS, _COLUMNS = 8, 256  # For each block of the elementwise kernels.
_FLAT = 100.0  # Past this, the smooth activations have the slope 0 or 1, and their formulas may overflow.


def _silu_slope(x: tw.Tile) -> tw.Tile:
    share = sigmoid(x)
    return share + share * (1 - share) * x


def _gelu_slope(x: tw.Tile) -> tw.Tile:
    tail = gelu_tail(abs(x))
    density = tw.exp2(x * x * (-0.5 / math.log(2)), approx=True)
    return tw.where(x < 0, tail, 1 - tail) + x * density * (2 * math.pi) ** -0.5


def _gelu_tanh_slope(x: tw.Tile) -> tw.Tile:
    share = sigmoid(GELU_SCALE * x * (1 + GELU_CUBE * x * x))
    return share + share * (1 - share) * GELU_SCALE * x * (1 + 3 * GELU_CUBE * x * x)


def _smooth(slope: Callable[[tw.Tile], tw.Tile]) -> Callable[..., tw.Tile]:
    return lambda gradient, x: gradient * slope(tw.clamp(x, -_FLAT, _FLAT))


# From the gradient of an activation's value and its inputs, that of the first input. Kinks are as in torch.
GRADIENTS: dict[str, Callable[..., tw.Tile]] = {
    "relu": lambda gradient, x: tw.where(x <= 0, 0, gradient),
    "leaky_relu": lambda gradient, x, slope: tw.where(x > 0, gradient, gradient * slope),
    "clamp": lambda gradient, x, low, high: tw.where((x >= low) & (x <= high), gradient, 0),
    "silu": _smooth(_silu_slope),
    "gelu": _smooth(_gelu_slope),
    "gelu_tanh": _smooth(_gelu_tanh_slope),
}


def activation_gradient(gradient: Any, before: Any, activation: str, numbers: tuple[float, ...]) -> Any:
    """The gradient of `before`, an activation's input. If that is twice as wide, it is a gated pair."""
    out = _arrays.empty(tuple(before.shape), _arrays.dtype_name(gradient.dtype), gradient)
    *batch, rows, columns = gradient.shape
    arrays = [out, before]
    if before.shape[-1] != columns:
        arrays = [half for whole in arrays for half in (whole[..., :columns], whole[..., columns:])]
    if blocks := math.prod(batch) * -(-rows // _ROWS) * -(-columns // _COLUMNS):
        _arrays.launch(_through_activation, blocks, gradient, tuple(arrays), activation, numbers)
    return out


@tw.kernel(dependent_launch=True)
def _through_activation(gradient: tw.Tensor, arrays: Any, activation: str, numbers: Any) -> None:
    down, across = divmod(tw.program_id(), tw.cdiv(gradient.shape[-1], _COLUMNS))
    batch, down = divmod(down, tw.cdiv(gradient.shape[-2], _ROWS)) if gradient.ndim == 3 else (0, down)
    at = (batch, down * _ROWS, across * _COLUMNS)[-gradient.ndim :]
    tw.dependency_wait()
    tw.dependency_trigger()
    outs, sources = arrays[: len(arrays) // 2], (gradient, *arrays[len(arrays) // 2 :])
    given, x, *up = [source.load(at, (_ROWS, _COLUMNS)).to(tw.float32) for source in sources]
    if up:
        outs[1].store(at, given * FUNCTIONS[activation](x, *numbers))
        given *= up[0]
    outs[0].store(at, GRADIENTS[activation](given, x, *numbers))


def clear_rest(x: Any, ends: Any) -> None:
    """Writes zeros to the rows of a matrix that are in no group."""
    if 0 not in x.shape:
        _arrays.launch(_clear_rest, min(-(-x.shape[0] // _ROWS), 4 * _arrays.multiprocessors(x)), x, ends)


@tw.kernel(schedule=False)
def _clear_rest(x: tw.Tensor, ends: tw.dynamic) -> None:
    end = tw.minimum(last_end(ends), x.shape[0])
    for row in range(end + tw.program_id() * _ROWS, x.shape[0], tw.num_programs() * _ROWS):
        for column in range(0, x.shape[1], _COLUMNS):
            x.store((row, column), tw.zeros((_ROWS, _COLUMNS), x.dtype))


def sum_runs(x: Any, starts: Any, dtype: str, order: Any = None) -> Any:
    """Row i of the result adds up the rows of `x[order]` from `starts[i]` to `starts[i + 1]`.

    With `order` the runs are taken to be short, and without it long.
    """
    out = _arrays.empty((starts.shape[0] - 1, x.shape[1]), dtype, x)
    shape = (64, 64) if order is None else (2, 1024)
    if blocks := out.shape[0] * -(-out.shape[1] // shape[1]):
        _arrays.launch(_sum_runs, blocks, x, order, starts, out, shape)
    return out


@tw.kernel(schedule=False)
def _sum_runs(
    x: tw.Tensor, order: tw.dynamic, starts: tw.dynamic, out: tw.Tensor, shape: tw.constexpr
) -> None:
    run, block = divmod(tw.program_id(), tw.cdiv(out.shape[1], shape[1]))
    start, stop, column, total = starts[run], starts[run + 1], block * shape[1], tw.zeros(shape, tw.float32)
    for first in tw.range(start, stop, shape[0], unroll=2):
        if order is None:
            total += x[:stop].load((first, column), shape)
        else:
            total += x.load((order[:stop].load(first, shape[0], other=-1), column), shape)
    out.store((run, column), tw.sum(total, 0))
