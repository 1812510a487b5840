"""Our compilations of one of Triton's kernels."""

from collections.abc import Sequence
from typing import Any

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


def compile_ours(compiled: Any, nan_padded: tuple[int, ...]) -> Kernel:
    metadata = compiled.metadata
    kernel = compile_kernel(compiled.asm, metadata._asdict(), nan_padded, target_of(metadata.target.arch))
    kernel._signature.rename([leaf.name for leaf in leaves_of(compiled)])  # The IR spells `x[1]` as `x_1`.
    return kernel


def resources_of(kernel: Kernel) -> tuple[int, int, int]:
    return kernel.registers, kernel.spill_bytes // 4, most_threads(kernel.registers)


def most_threads(registers: int) -> int:
    return min(65536 // (registers + -registers % 8) // 128 * 128, 1024)
