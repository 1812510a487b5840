"""Tilewright compiles tile programs with explicit layouts to NVIDIA cubins.

Every name here is imported at first use. So `import tilewright`, `tw.sim` and `tw.Kernel.load` work in a
process that has neither MLIR nor torch.
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from tilewright._names import meant as _meant

if TYPE_CHECKING:  # The same names as _HOMES, for editors and type checkers.
    from tilewright import distributed as distributed
    from tilewright import ops as ops
    from tilewright import sim as sim
    from tilewright import triton as triton
    from tilewright._errors import CompileError as CompileError
    from tilewright.compiler import Layout as Layout
    from tilewright.compiler import compile as compile
    from tilewright.compiler import register as register
    from tilewright.language import *  # noqa: F403
    from tilewright.runtime import Kernel as Kernel
    from tilewright.runtime._modes import simulating as simulating

__version__ = "0.1.0"

# The module that defines each public name. A subpackage is its own home.
_HOMES = {
    "CompileError": "_errors",
    "Kernel": "runtime",
    "Layout": "compiler",
    "compile": "compiler",
    "ops": "ops",
    "distributed": "distributed",
    "register": "compiler",
    "sim": "sim",
    "triton": "triton",
    "simulating": "runtime._modes",
}

# The same names as tilewright.language.__all__, which cannot be read without importing all of the language.
_LANGUAGE = """
    BlockedLayout DType Descriptor Divisor DotOperandLayout KernelError KernelFunction LinearLayout Mbarrier
    MmaLayout MmaSharedLayout NamedBarrier Pipeline Role SharedBuffer SharedLinearLayout SliceLayout Stage
    SwizzledLayout Tensor Tile TunedKernel Turns arange argmax argmin argsort async_commit async_copy
    async_load async_wait atomic atomic_cas autotune barrier bfloat16 bool_ broadcast_to bulk_load bulk_store
    cast cdiv ceil clamp cluster_barrier cluster_rank cluster_size concatenate constexpr convert_layout cos
    cumsum dependency_trigger dependency_wait derivative descriptors dot dynamic elementwise erf exp exp2
    float16 float32 float64 float8_e4m3fn float8_e5m2 floor fma full function gather histogram inline_ptx
    int16 int32 int64 int8 kernel lane_id libdevice load log log2 max maximum min minimum multiple_of
    num_programs num_warps pin pointer program_id proxy_fence random_bits random_normal random_uniform range
    reciprocal reduce role_index roles rsqrt scan shared sin sort sqrt stack static_range store store_commit
    store_wait sum tanh tma_load tma_reduce tma_store topk uint16 uint32 uint64 uint8 unpack unstack warp_id
    wgmma wgmma_wait where zeros
"""
_HOMES |= dict.fromkeys(_LANGUAGE.split(), "language")

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        hint = f"; did you mean tw.{close}?" if (close := _meant(name, __all__)) else ""
        # An error that is given its object but no name gets none of Python's own guesses.
        raise AttributeError(
            f"module 'tilewright' has no attribute {name!r}{hint}", obj=sys.modules[__name__]
        )
    home = importlib.import_module(f"tilewright.{_HOMES[name]}")
    value = globals()[name] = home if _HOMES[name] == name else getattr(home, name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
