"""Runs a launch of a Triton kernel on the GPU: our compilation, or Triton's own where we refuse it."""

import functools
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch

from tilewright._errors import CompileError
from tilewright.runtime import Kernel
from tilewright.runtime._checks import check_grid
from tilewright.runtime._fast_path import define
from tilewright.runtime._gpu import _require_reachable
from tilewright.triton import _hooks, _ours
from tilewright.triton._parameters import Leaf, leaves_of
from tilewright.triton._settings import Settings

Run = Callable[..., None]
_ABOUT_THE_LAUNCH = 9  # The values that come before the kernel's arguments.


class Launcher:
    """See `_hooks.Launcher`."""

    def __init__(self, compiled: Any, settings: Settings) -> None:
        self._compiled, self._settings, self._leaves = compiled, settings, leaves_of(compiled)
        self._kernel: Kernel | None = None
        self._runs: dict[tuple[int, tuple[int, ...]], Run] = {}
        self.run = self._run_for(torch.cuda.current_device(), ())

    def resources(self) -> tuple[int, int, int]:
        if self._kernel is None:
            return self._compiled.n_regs, self._compiled.n_spills, self._compiled.n_max_threads
        return _ours.resources_of(self._kernel)

    def _run_any(self, *values: Any) -> None:
        """Takes the launches that the usual `run` does not: on another device, or with other descriptors."""
        try:
            padded = _ours.padded_with_nan(self._compiled.name, self._leaves, values[_ABOUT_THE_LAUNCH:])
        except CompileError as error:
            self._refuse(error)(*values)
        else:
            self._run_for(torch.cuda.current_device(), padded)(*values)

    def _run_for(self, device: int, nan_padded: tuple[int, ...]) -> Run:
        if (device, nan_padded) not in self._runs:
            try:
                self._kernel = _ours.compile_ours(self._compiled, nan_padded, assembles=True)
                run = self._generate(self._kernel, device, nan_padded)
            except CompileError as error:
                self._kernel, run = None, self._refuse(error)
            self._runs[device, nan_padded] = run
        return self._runs[device, nan_padded]

    def _refuse(self, error: CompileError) -> Run:
        if self._settings.strict:
            raise error
        if self._compiled.name not in self._settings.refused:
            self._settings.refused.add(self._compiled.name)
            warnings.warn(
                f"{self._compiled.name} runs on Triton, because Tilewright refuses it: {error}",
                RuntimeWarning,
                1,
            )
        return _hooks.tritons_launcher(self._compiled)

    def _generate(self, kernel: Kernel, device: int, nan_padded: tuple[int, ...]) -> Run:
        """Straight-line code, since a loop over the arguments would cost more than Triton's launcher."""
        signature, scope = kernel._signature, dict(_SCOPE)
        scope |= {"scheduled": kernel._gpu.function(device).launch, "device": device, "other": self._run_any}
        scope["careful"] = lambda *passed: kernel._unscheduled._gpu.function(device).launch(*passed)
        steps, arrays, usual = [], {}, ["current_device() == device"] * (torch.cuda.device_count() > 1)
        descriptors = [leaf for leaf in self._leaves if leaf.is_descriptor]
        for leaf, parameter in zip(self._leaves, signature.parameters, strict=True):
            value, at = f"v{leaf.path[0]}" + "".join(f"[{i}]" for i in leaf.path[1:]), parameter.argument
            scope[f"leaf{at}"], scope[f"address{at}"] = leaf, functools.partial(_address, leaf, device)
            if leaf.is_descriptor:
                usual.append(
                    f"{value}.padding {'=' if descriptors.index(leaf) in nan_padded else '!'}= 'nan'"
                )
                usual.append(f"not getattr({value}, 'round_f32_to_tf32', False)")
                steps.append(f"shape{at}, strides{at} = tuple({value}.shape), tuple({value}.strides)")
                for part, extents in (("shape", parameter.shape), ("strides", parameter.strides)):
                    steps += [
                        f"a{e.argument} = {part}{at}[{i}]" for i, e in enumerate(extents or ()) if e.argument
                    ]
                value += ".base"
            arrays[at] = value
            steps.append(f"a{at} = {_encoded(leaf, value, at)}")
        steps += _choice_of_launch(kernel._derived.separate if kernel._derived else (), arrays)
        for index, source in signature.descriptors.items():
            scope[f"encode{index}"] = kernel._gpu.encoders(device)[index]
            steps.append(f"d{index} = encode{index}(a{source}, shape{source}, strides{source})")
        values = "".join(f", v{index}" for index in range(len(self._compiled.src.signature)))
        given = f"x, y, z, stream, function, packed, description, enter, leave{values}"
        passed = "".join(f", {'d' if a.descriptor else 'a'}{i}" for i, a in enumerate(signature.arguments))
        lines = [
            f"def run({given}):",
            f"    if not ({' and '.join(usual) or True}): return other({given})",
            *(f"    {step}" for step in steps),
            f"    x *= {kernel.cluster_size:d}",
            "    is_in_range = y | z < 65536 and x | y | z >= 0",
            "    if description is None and is_in_range and stream == current_stream(device):",
            f"        return launch(x, y, z{passed})",
            f"    slowly(device, stream, (description, enter, leave), launch, (x, y, z){passed})",
        ]
        run: Run = define("run", lines, scope)
        return run


def _choice_of_launch(separate: Collection[tuple[int, int]], arrays: Mapping[int, str]) -> list[str]:
    """The steps that set `launch`. They do what `Derived.are_separate` does, in less time."""
    if not separate:
        return ["launch = scheduled"]
    apart = " and ".join(f"(end{i} <= start{j} or end{j} <= start{i})" for i, j in sorted(separate))
    return [
        "try:",
        *(
            f"    s = {arrays[i]}.untyped_storage(); start{i} = s.data_ptr(); end{i} = start{i} + s.nbytes()"
            for i in sorted({index for pair in separate for index in pair})
        ),
        f"    launch = scheduled if {apart} else careful",
        "except AttributeError: launch = careful",  # What is no tensor may lie anywhere.
    ]


def _encoded(leaf: Leaf, value: str, at: int) -> str:
    """The expression that turns a value into what the C launcher takes."""
    if leaf.is_pointer or leaf.is_descriptor:
        return (
            f"{value}.data_ptr() if isinstance({value}, Tensor) and {value}.is_cuda else address{at}({value})"
        )
    if leaf.type in ("fp32", "fp64", "f32", "f64", "i64"):
        return value
    if leaf.type == "i32":
        return f"{value} if {-(2**31)} <= {value} < {2**31} else leaf{at}.number({value})"
    return f"bits(leaf{at}.number({value}))"


def _address(leaf: Leaf, device: int, value: Any) -> int:
    """For all but a CUDA tensor: pinned memory, `reinterpret`, a bare address, None."""
    address = value or 0 if value is None or isinstance(value, int) else value.data_ptr()
    try:
        _require_reachable(device, address)
    except ValueError as error:
        raise ValueError(f"argument `{leaf.name}` {error}") from None
    return address


def _slowly(device: int, stream: int, hooks: Sequence[Any], launch: Run, grid: Any, *passed: Any) -> None:
    """For a launch that a profiler watches, that names its own stream, or whose grid is wrong."""
    chosen = torch.cuda.ExternalStream(stream, device) if stream else torch.cuda.default_stream(device)
    with torch.cuda.stream(chosen):
        _hooks.announced(hooks[0], hooks[1], hooks[2], functools.partial(launch, *check_grid(grid), *passed))


_SCOPE = {
    "Tensor": torch.Tensor,
    "bits": lambda number: int(number.view(f"i{number.itemsize}")),
    "slowly": _slowly,
    "current_device": getattr(torch._C, "_cuda_getDevice", None),  # A CPU build has neither.
    "current_stream": getattr(torch._C, "_cuda_getCurrentRawStream", None),
}
