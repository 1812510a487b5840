"""Our compilations of one of Triton's kernels."""

from collections.abc import Sequence
from typing import Any

from triton import knobs
from triton.runtime.cache import get_override_manager

from tilewright._errors import CompileError
from tilewright.runtime import Kernel
from tilewright.runtime._gpu import target_of
from tilewright.triton._compile import compile_kernel
from tilewright.triton._parameters import Leaf, leaves_of


def padded_with_nan(name: str, leaves: Sequence[Leaf], arguments: Sequence[Any]) -> tuple[int, ...]:
    """Which of a launch's descriptors ask for NaN outside their tensors. Our kernel depends on that."""
    descriptors = [(leaf, leaf.among(arguments)) for leaf in leaves if leaf.is_descriptor]
    for leaf, descriptor in descriptors:
        if getattr(descriptor, "round_f32_to_tf32", False):
            raise CompileError(
                f"error: argument `{leaf.name}` of {name} rounds to tf32 as it loads, which Tilewright does "
                "not; leave round_f32_to_tf32 out"
            )
    return tuple(index for index, (_, descriptor) in enumerate(descriptors) if descriptor.padding == "nan")


def compile_ours(compiled: Any, nan_padded: tuple[int, ...], assembles: bool = False) -> Kernel:
    metadata = compiled.metadata
    kernel = compile_kernel(
        _forms_of(compiled), metadata._asdict(), nan_padded, target_of(metadata.target.arch), assembles
    )
    kernel._signature.rename([leaf.name for leaf in leaves_of(compiled)])  # The IR spells `x[1]` as `x_1`.
    return kernel


def _forms_of(compiled: Any) -> dict[str, str]:
    """The kernel's IR, from the last stage on that the user has replaced by a file."""
    stages = ["ttir", "ttgir", "llir", "ptx", "cubin"]
    if knobs.compilation.override:
        folder = get_override_manager(compiled.src.hash())
        replaced = [folder.has_file(f"{compiled.src.name[:150]}.{stage}") for stage in stages]
    else:
        replaced = [(compiled.metadata.ir_override or "").endswith(f".{stage}") for stage in stages]
    first = max((index for index, is_replaced in enumerate(replaced) if is_replaced), default=0)
    if forms := {stage: compiled.asm[stage] for stage in stages[first:2] if stage in compiled.asm}:
        return forms
    raise CompileError(
        f"error: {compiled.name} has no TTIR or TTGIR to compile, because it comes from a later stage's file "
        "or TRITON_STORE_BINARY_ONLY is set; keep Triton's compiler for it"
    )


def resources_of(kernel: Kernel) -> tuple[int, int, int]:
    return kernel.registers, kernel.spill_bytes // 4, most_threads(kernel.registers)


def most_threads(registers: int) -> int:
    return min(65536 // (registers + -registers % 8) // 128 * 128, 1024)
