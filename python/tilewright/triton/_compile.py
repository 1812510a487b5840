"""Compiles what Triton's front end made of a kernel.

TTIR, from before Triton chooses layouts, gets our inference and our scheduler. TTGIR keeps Triton's layouts
and its pipeline. It serves where it is all that there is, where the program may count on those, and where
our scheduler would do less than Triton's has.
"""

import contextlib
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from tilewright._errors import CompileError
from tilewright.compiler._compile import lower, pipeline_options, transform
from tilewright.compiler._source import checked_source
from tilewright.language._core import cache
from tilewright.language._jit.build import remember
from tilewright.runtime import Kernel
from tilewright.runtime._assemblers import choose
from tilewright.runtime._ptxas import assemble

Lowered = tuple[str, dict[str, Any]]  # The PTX and the description.

_MOST_WARPS, _PRODUCER_WARPS = 24, 4  # The scheduler gives producers to no more warps on a multiprocessor.

# Inline assembly whose result depends on which thread holds an element, or on who else runs it.
_SEES_THREADS = re.compile(
    r'inline_asm "[^"]*(%n?tid|%lane|%n?warpid'
    r"|\b(shfl|vote|match|redux|elect|w?g?mma|ldmatrix|bar|barrier)\.)"
)


def compile_kernel(
    ir: Mapping[str, str],
    options: Mapping[str, Any],
    nan_padded: Sequence[int],
    target: str,
    assembles: bool = False,
) -> Kernel:
    """Returns our compilation of a kernel.

    Args:
        ir: Triton's `CompiledKernel.asm`, with "ttir" or "ttgir" or both.
        options: Its metadata.
        nan_padded: Which of the kernel's descriptors, counted in order, have NaN outside their tensors.
        target: Our name for the architecture.
        assembles: Whether to run ptxas now, so that the disk cache keeps the cubin too.

    Raises:
        CompileError: No form of the kernel can be compiled. The message is about the first that was tried.
    """
    forms = _Forms(ir, options, nan_padded, target)
    key = cache.key_of(vars(forms), choose(target))
    try:
        kernel = Kernel._from_bytes(cache.read(f"{key}.kernel") or b"")
    except ValueError:
        kernel = Kernel(*forms.best())
        remember(key, kernel)
    if assembles and kernel._binary is None:
        with warnings.catch_warnings():  # Triton's users hear nothing of spills, and can do little.
            warnings.simplefilter("ignore", RuntimeWarning)
            kernel._assemble()
        remember(key, kernel)
    kernel._compile_unscheduled = forms.for_any_arguments
    return kernel


class _Forms:
    """The forms of one kernel, with all that decides how they compile."""

    def __init__(
        self, ir: Mapping[str, str], options: Mapping[str, Any], nan_padded: Sequence[int], target: str
    ) -> None:
        self._texts = {form: ir[form] for form in ("ttir", "ttgir") if form in ir}
        self._nan_padded, self._target = list(nan_padded), target
        self._fuses = bool(options.get("enable_fp_fusion", True))
        self._is_cooperative = bool(options.get("launch_cooperative_grid"))
        release = [int(part) for part in re.findall(r"\d+", options.get("triton_version", ""))[:2]]
        # The metadata also counts the warps of partitions.
        warps = re.search(r'"ttg.num-warps" = (\d+)', ir.get("ttgir", ""))
        self._warps = int(warps[1]) if warps else options.get("num_warps", 0)
        self._stages = options.get("num_stages", 3)
        settings = {
            "num-warps": self._warps,
            "max-registers": options.get("maxnreg") or 0,
            "dependent-launch": bool(options.get("launch_pdl")),
            "cooperative": self._is_cooperative,
            "keep-subnormals": not options.get("enable_reflect_ftz", True),
            "await-writes": release >= [3, 8],
            "python-lines": True,
        }
        self._settings = " ".join(f"{name}={value:d}" for name, value in settings.items())
        if nan_padded:
            self._settings += f" nan-padded={','.join(map(str, nan_padded))}"

    def best(self) -> Lowered:
        if len(self._texts) == 1:
            return self._scheduled() if "ttir" in self._texts else self._lower("ttgir")
        if _SEES_THREADS.search(self._texts["ttir"]):
            return self._lower("ttgir")
        first, second = ("ttgir", "ttir") if self._is_cooperative else ("ttir", "ttgir")
        try:
            chosen = self._scheduled() if first == "ttir" else self._lower(first)
        except CompileError:
            with contextlib.suppress(CompileError):
                return self._lower(second)
            raise
        if first == "ttir" and _may_lag(chosen[1], self._texts["ttgir"]):
            with contextlib.suppress(CompileError):
                if _lags(chosen, other := self._lower("ttgir")):
                    return other
        return chosen

    def for_any_arguments(self) -> Lowered:
        """The kernel for a launch that does not suit our schedule, as when two arguments overlap."""
        # A descriptor is an address to the one form, and a TMA descriptor to the other.
        if "ttgir" in self._texts and not re.search(r"tt\.func public .*tensordesc", self._texts["ttgir"]):
            with contextlib.suppress(CompileError):
                return self._lower("ttgir")
        return self._lower("ttir", "schedule=false")

    def _scheduled(self) -> Lowered:
        """From TTIR. Few stages ask for many small blocks, as they do of Triton."""
        with_producers = _MOST_WARPS // (self._warps + _PRODUCER_WARPS)
        if self._stages > 3 or with_producers < 2 or "tt.dot" not in self._texts["ttir"]:
            return self._lower("ttir")
        if self._stages == 3:
            ptx, info = self._lower("ttir", f"most-blocks={with_producers}")
        else:
            ptx, info = self._lower("ttir", f"most-blocks={with_producers + 1} num-stages=2")
        if any(remark["kind"] == "warps" for remark in info["remarks"]):
            return self._lower("ttir")
        if "setmaxnreg" in ptx and (
            any("no room" in remark.get("decision", "") for remark in info["remarks"])
            or assemble(info["name"], ptx, self._target).spill_bytes
        ):
            return self._lower("ttir")
        return ptx, info

    def _lower(self, form: str, schedule: str = "") -> Lowered:
        source = checked_source(f"<{form}>", self._texts[form].encode(errors="surrogatepass"))
        sources = {source.name: source.text}
        imported = transform(source, f"import-triton{{{self._settings}}}", sources)
        options = f"{pipeline_options(self._target, None, self._fuses)} {schedule}"
        ptx, info = lower(imported, options, sources)
        # Only the launch needs to know the padding of a TMA descriptor.
        for index, entry in enumerate(entry for entry in info["arguments"] if entry.get("extents")):
            if entry["type"] == "descriptor":
                entry["nan"] = index in self._nan_padded
        return ptx, {**info, "cooperative": self._is_cooperative}


def _may_lag(info: Mapping[str, Any], ttgir: str) -> bool:
    """Whether Triton's schedule is worth compiling, to compare it with ours."""
    decisions = [remark["decision"] for remark in info["remarks"] if remark["kind"] == "load"]
    if "_to_local" in ttgir and "scf.for" in ttgir and (not decisions or "in place" in " ".join(decisions)):
        return True
    return "warp_group_dot" in ttgir and (
        not _products(info) or any("mma.sync" in d for d in _products(info))
    )


def _lags(ours: Lowered, theirs: Lowered) -> bool:
    """Whether Triton's schedule has wgmma where ours has none, or runs a load ahead that ours does not."""
    if "mma.sync" in ours[0] and "mma.sync" not in theirs[0]:
        return True
    loads = [((r["file"], r["line"]), r["decision"]) for r in ours[1]["remarks"] if r["kind"] == "load"]
    ahead = {line for line, _ in loads} - {line for line, decision in loads if "in place" in decision}
    return any(
        remark.get("op") in ("async_copy", "tma_load") and (remark["file"], remark["line"]) not in ahead
        for remark in theirs[1]["remarks"]
    )


def _products(info: Mapping[str, Any]) -> list[str]:
    return [r["decision"] for r in info["remarks"] if r["kind"] == "product" and "decision" in r]
