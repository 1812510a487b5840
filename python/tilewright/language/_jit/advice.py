"""Words an exception from a kernel's Python as a cause and a remedy."""

import inspect
import re
import traceback

import tilewright
from tilewright._errors import CompileError
from tilewright._names import is_slip, meant
from tilewright.language._core.trace import KernelError, Trace
from tilewright.language._tiles.convert import describe
from tilewright.language._tiles.tensor import Tensor
from tilewright.language._tiles.tile import Tile

# What users of Triton and numpy may try.
_SPELLINGS = {
    "abs": "abs(x)",
    "all": "tw.min(mask, axis)",
    "any": "tw.max(mask, axis)",
    "atomic_add": 'tw.atomic("add", ...)',
    "atomic_max": 'tw.atomic("max", ...)',
    "atomic_min": 'tw.atomic("min", ...)',
    "atomic_xchg": 'tw.atomic("exchange", ...)',
    "associative_scan": "tw.scan",
    "bincount": "tw.histogram",
    "bitcast": "x.bitcast(dtype)",
    "cat": "tw.concatenate",
    "device_assert": "an assert statement",
    "device_print": "print(...)",
    "expand_dims": "x[:, None]",
    "inf": "math.inf",
    "int1": "tw.bool_",
    "interleave": "tw.stack([a, b], -1).reshape(...)",
    "isinf": "abs(x) == math.inf",
    "isnan": "x != x",
    "join": "tw.stack([a, b], -1)",
    "make_tensor_descriptor": "tw.Tensor(pointer, shape, strides), which tw.tma_load and tw.tma_store take",
    "matmul": "tw.dot",
    "mean": "tw.sum(x, axis) / count",
    "ones": "tw.full(shape, 1.0)",
    "permute": "x.permute(...)",
    "pow": "x ** y",
    "print": "print(...)",
    "rand": "tw.random_uniform(seed, positions)",
    "randint": "tw.random_bits(seed, positions)",
    "randn": "tw.random_normal(seed, positions)",
    "random": "tw.random_bits, tw.random_uniform or tw.random_normal",
    "reshape": "x.reshape(...)",
    "scatter": "x[positions] = value, on a tensor or a buffer",
    "sigmoid": "1 / (1 + tw.exp(-x))",
    "split": "tw.unstack(x, -1), or slices",
    "static_assert": "an assert statement",
    "trans": "x.T",
    "transpose": "x.T",
    "zeros_like": "tw.zeros(x.shape, x.dtype)",
    **{
        name: f'tw.libdevice("{name}", ...)'
        for name in ("acos", "asin", "atan", "atan2", "cosh", "expm1", "log10", "log1p", "sinh", "tan")
    },
}
# Methods of numpy's, torch's and Triton's arrays that tiles spell differently.
_METHODS = _SPELLINGS | {
    "astype": "x.to(dtype)",
    "flatten": "x.reshape(-1)",
    "float": "x.to(tw.float32)",
    "half": "x.to(tw.float16)",
    "ravel": "x.reshape(-1)",
    "unsqueeze": "x[:, None]",
    "view": "x.reshape(...) or x.bitcast(dtype)",
}
_OF_TENSORS = {
    "data_ptr": "x.ptr",
    "dim": "x.ndim",
    "numel": "math.prod(tw.cast(n, tw.int64) for n in x.shape)",
    "reshape": "tw.Tensor(x.ptr, shape, strides)",
    "size": "x.shape",
    "stride": "x.strides",
    "transpose": "x.T",
    "view": "tw.Tensor(x.ptr, shape, strides)",
}


def _usage(text: str) -> str:
    """If the text says that one of our functions got the wrong arguments, those that it takes."""
    match = re.match(r"(\w+)(?:\.(\w+))?\(\) (?:takes|got|missing)", text)
    if match is None or match[1] not in tilewright.__all__:
        return ""
    target = getattr(tilewright, match[1])
    if not callable(target := getattr(target, match[2], None) if match[2] else target):
        return ""
    signature = inspect.signature(target)
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values() if p.name != "self"]
    return f"; its parameters are {signature.replace(parameters=bare, return_annotation=signature.empty)}"


def _missing_name(name: str) -> str:
    if name in _SPELLINGS:
        return f"there is no tw.{name}; write {_SPELLINGS[name]}"
    close = meant(name, tilewright.__all__)
    return f"there is no tw.{name}; " + (f"did you mean tw.{close}?" if close else "see docs/language.md")


def _is_function(name: str | None) -> bool:
    return name in tilewright.__all__ and inspect.isfunction(getattr(tilewright, str(name)))


def _without_wild_guess(text: str) -> str:
    """Python suggests any name that looks a little like the missing one. This keeps only a likely one."""
    guess = re.search(r"\. Did you mean:? '(self\.)?(\w+)'\?( Or d)?", text)
    if guess is None or any(
        is_slip(name, guess[2]) for name in re.findall(r"'(\w+)'", text[: guess.start()])
    ):
        return text
    return text.replace(guess[0], ". D" if guess[3] else "")


def message(error: Exception, trace: Trace) -> str:
    """The error's first line, without its place."""
    text = str(error)
    if isinstance(error, KernelError | CompileError):
        return text.removeprefix("error: ")
    if isinstance(error, RecursionError):
        return "this recursion does not end at compile time, and the device has no calls; use a loop"
    if isinstance(error, NameError) and (variable := re.search(r"variable '(\w+)'", text)):
        return trace.lost.get(variable[1], f"'{variable[1]}' has no value here; set it first")
    if isinstance(error, AttributeError) and error.obj is tilewright:
        return _missing_name(text.split("'")[3])
    if isinstance(error, AttributeError) and type(error.obj).__module__ == "contextlib":
        return f"this has no '{error.name}' until it is entered; write `with ... as name:`"
    if isinstance(error, AttributeError) and isinstance(error.obj, Tile) and error.name in _METHODS:
        return f"{error.obj} has no attribute '{error.name}'; write {_METHODS[error.name]}"
    if isinstance(error, AttributeError) and isinstance(error.obj, Tensor) and error.name in _OF_TENSORS:
        return f"{error.obj} has no attribute '{error.name}'; use {_OF_TENSORS[error.name]}"
    if isinstance(error, AttributeError) and hasattr(error.obj, "_remedy"):
        return f"{error.obj} has no attribute '{error.name}'; {error.obj._remedy}"
    if isinstance(error, AttributeError) and error.name in ("load", "store"):
        return (
            f"{describe(error.obj)} has no method '{error.name}', as a tensor has; pass an array to the "
            f"kernel, or give pointers to tw.{error.name}"
        )
    if (
        isinstance(error, AttributeError)
        and isinstance(error.obj, Tile | int | float)
        and _is_function(error.name)
    ):
        return f"{describe(error.obj)} has no method '{error.name}'; write tw.{error.name}(x, ...)"
    if isinstance(error, AttributeError) and error.name == "to" and isinstance(error.obj, int | float):
        return f"{error.obj} is a Python number here, which has no methods; write tw.cast(x, dtype)"
    if "Tile doesn't define __round__" in text:
        return 'round takes Python numbers; write x.to(tw.int32, rounding="nearest_even")'
    if "Tensor.store() missing" in text:
        return "a store needs a position and a value, as in out.store((row, column), tile)"
    if "unhashable type: 'Tile'" in text:
        return "a run-time value cannot be a key of a dict or a set; use if, or tw.where"
    if "does not support ufuncs" in text:
        return "numpy's functions do not run on the device; use those of tw, such as tw.exp"
    lines = traceback.TracebackException.from_exception(error).format_exception_only()
    return _without_wild_guess("".join(lines).strip()) + _usage(text)
