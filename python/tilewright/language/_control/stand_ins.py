"""What Python's built-in functions do in a kernel, where they may be given run-time values."""

import builtins
import dis
import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

from tilewright.language._control import loops
from tilewright.language._control.branches import truth
from tilewright.language._core import dtypes as types
from tilewright.language._core.trace import KernelError
from tilewright.language._tiles.arithmetic import maximum, minimum
from tilewright.language._tiles.debug import device_print
from tilewright.language._tiles.tensor import Tensor
from tilewright.language._tiles.tile import Tile


def _assigns_outside(items: Any) -> bool:
    """Whether `items` is a generator that sets a variable of the function around it."""
    if not inspect.isgenerator(items):
        return False
    code = items.gi_code
    return any(i.opname == "STORE_DEREF" and i.argval in code.co_freevars for i in dis.get_instructions(code))


@functools.cache
def stand_ins() -> dict[int, Callable[..., Any]]:
    """The stand-ins for built-in functions, by the id of the original."""

    def on_tiles(original: Any, stand_in: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **keywords: Any) -> Any:
            return (stand_in if any(isinstance(x, Tile | Tensor) for x in args) else original)(
                *args, **keywords
            )

        return call

    def extreme(original: Any, combine: Callable[[Any, Any], Any]) -> Callable[..., Any]:
        def call(*args: Any, **keywords: Any) -> Any:
            if len(args) == 1 and isinstance(args[0], Tile):
                raise KernelError(f"to reduce a tile, use tw.{original.__name__}(x, axis)")
            values = list(args[0]) if len(args) == 1 else args
            has_tile = not keywords and any(isinstance(x, Tile) for x in values)
            return functools.reduce(combine, values) if has_tile else original(values, **keywords)

        return call

    def reduce_instead(name: str) -> Callable[..., Any]:
        def refuse(*args: Any) -> Any:
            raise KernelError(f"to reduce a tile, use tw.{name}(x, axis)")

        return refuse

    def quantifier(reduction: str, combine: Callable[[Any, Any], Any], decisive: bool) -> Callable[..., Any]:
        def call(items: Any) -> Any:
            if isinstance(items, Tile | Tensor):
                reduce_instead(reduction)()
            unknown: list[Tile] = []
            for value in map(truth, items):
                if unknown and _assigns_outside(items):
                    raise KernelError(
                        "any and all evaluate every run-time item, so this := would not keep the item that "
                        "decides; write a loop with break"
                    )
                if value is decisive:
                    return decisive
                if isinstance(value, Tile):
                    unknown.append(value)
            return functools.reduce(combine, unknown) if unknown else not decisive

        return call

    def to_int(x: Tile) -> Tile:
        return x if x.dtype._is_integer else x.to(types.int64 if x.dtype.bits == 64 else types.int32)

    def advance(iterator: Any, *default: Any) -> Any:
        loops.check_iterator(iterator)
        return next(iterator, *default)

    def length(x: Any) -> Any:
        if not x.shape:
            raise KernelError("a scalar has no length")
        return x.shape[0]

    for_tiles: dict[Any, Callable[..., Any]] = {
        range: loops.range,
        len: length,
        int: to_int,
        float: lambda x: x if x.dtype.kind == "float" else x.to(types.float32),
        bool: lambda x: x.to(types.bool_),
    }
    return {
        **{id(original): on_tiles(original, stand_in) for original, stand_in in for_tiles.items()},
        id(sum): lambda items, start=0: (
            reduce_instead("sum")() if isinstance(items, Tile) else sum(items, start)
        ),
        id(max): extreme(max, maximum),
        id(min): extreme(min, minimum),
        id(any): quantifier("max", operator.or_, True),
        id(all): quantifier("min", operator.and_, False),
        id(next): advance,
        id(builtins.print): device_print,
    }
