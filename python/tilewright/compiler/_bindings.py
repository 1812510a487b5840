"""What needs MLIR's Python bindings: a user's own context, and passes written in Python."""

import ctypes
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from tilewright import _mlir
from tilewright.compiler._native import accept, call, load_dialects
from tilewright.compiler._source import Source

if TYPE_CHECKING:
    from tilewright._mlir import ir

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _address(wrapper: Any) -> int:
    """The handle that MLIR's C interface takes for an object of the bindings."""
    capsule = wrapper._CAPIPtr
    return int(_capsule_pointer(capsule, _capsule_name(capsule)))


def register(context: "ir.Context") -> None:
    """Makes Tilewright's dialects available in a `mlir.ir.Context`, and its passes to `PassManager.parse`.

    Raises:
        ImportError: MLIR's bindings are not to be had for this version of Python.
    """
    if not isinstance(context, _mlir.ir.Context.__base__):
        raise TypeError(
            f"tw.register takes a Context of the MLIR that Tilewright runs on, but got {type(context)}; "
            "make one with `from tilewright.dialects import ir`"
        )
    load_dialects(_address(context))


def apply(functions: Iterable[Callable[[Any], object]], source: Source, sources: Mapping[str, str]) -> Source:
    """Lets each function change the module of a generated source, and verifies the result."""
    ir = _mlir.ir
    context = ir.Context.__base__()  # Unlike `ir.Context()`, it starts no threads and loads no dialects.
    context.append_dialect_registry(_mlir.load("_mlir_libs").get_dialect_registry())
    register(context)
    module = ir.Module.parse(source.text, context)
    for function in functions:
        with context, ir.Location.unknown():
            function(module)
    return Source.generated(accept(call("print", _address(module)), sources))
