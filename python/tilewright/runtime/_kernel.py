"""A compiled kernel."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from typing import Any

from tilewright._errors import printable
from tilewright._files import write_atomically
from tilewright.runtime import _archive, _modes, _operands, _ptxas, _widening
from tilewright.runtime._arrays import is_on_gpu
from tilewright.runtime._assemblers import choose, driver_loads
from tilewright.runtime._checks import Grid, check_grid, refuse_keywords
from tilewright.runtime._derived import Derived, split_arguments
from tilewright.runtime._explain import Explanation, check_remarks
from tilewright.runtime._gpu import Launcher
from tilewright.runtime._scratch import split_scratch
from tilewright.runtime._signature import Signature, require, typed
from tilewright.runtime._simulation import prepare_simulation


class Kernel:
    """A compiled kernel, from `tw.compile` or `Kernel.load`.

    `k[grid](*args)` queues it on torch's current stream, and `k.simulate[grid](*args)` runs it on the CPU.
    The grid counts blocks: an integer, or up to three. A pointer takes an array, None for null or, on the
    GPU, a `data_ptr()` integer. Arrays are torch's, numpy's or any with DLPack, and are never copied.

    Arguments are checked before anything runs. A wrong count, kind or dtype raises TypeError; a wrong range,
    device or alignment raises ValueError; and a launch with no GPU that fits raises RuntimeError.

    Attributes:
        name: The name of the PTX entry.
        target: The GPU architecture, such as "sm_90a".
        num_warps: Warps in a block.
        cluster_size: Blocks in a cluster, along x.
        shared_bytes: Shared memory of a block.
        asm: The code: "ptx" and "sass" are text, "cubin" is bytes.
    """

    __module__ = "tilewright"

    def __init__(self, ptx: str, info: Mapping[str, Any], binary: _ptxas.Binary | None = None) -> None:
        """Private. `info` is the compiler's `tile.info`, plus the "parameters" of a `Signature`, if any."""
        self.name: str = typed(info["name"], str, "the name")
        self.target: str = info["target"]
        self.num_warps: int = typed(info["num_warps"], int, "the warp count")
        self.cluster_size: int = typed(info.get("cluster_size", 1), int, "the cluster size")
        self.shared_bytes: int = typed(info["shared_bytes"], int, "the shared memory size")
        require(self.target in _ptxas.TARGETS, f"its target is {self.target!r}")
        require(1 <= self.num_warps <= 32, f"it has {self.num_warps} warps")
        require(1 <= self.cluster_size <= 16, f"it has clusters of {self.cluster_size} blocks")
        require(0 <= self.shared_bytes < 2**31, f"it has {self.shared_bytes} bytes of shared memory")
        self.asm: Mapping[str, Any] = _Assembly(self)
        if binary and not binary.release and _operands.reads_registers(ptx):
            binary = None  # Its SASS was never checked.
        if binary and not binary.is_widening_checked and _widening.occurs_in(ptx):
            binary = None
        self._ptx, self._info, self._binary = ptx, info, binary
        # Earlier targets cannot wait for the previous kernel, so they must not start before its end.
        self._dependent_launch = bool(info.get("dependent_launch")) and self.target not in ("sm_80", "sm_89")
        self._warnings = [typed(text, str, "a warning") for text in info.get("warnings", [])]
        if self._dependent_launch and not re.search("griddepcontrol.wait(?!; // for scratch)", ptx):
            self._warnings.append(
                f"{self.name} has dependent_launch but never waits, so it races with the previous kernel; "
                "call tw.dependency_wait() before it touches that one's memory, or drop the option"
            )
        given, derived = split_arguments(info["arguments"])
        self._signature = Signature(given, info.get("parameters"))
        self._scratch_bytes = split_scratch(info["arguments"])[1]
        self._derived: Derived | None = None
        if derived or info.get("disjoint"):
            self._derived = Derived(derived, info.get("disjoint", ()), self._signature.arguments)
        # Compiles the kernel with no schedule, for a launch that this one does not suit.
        self._compile_unscheduled: Callable[[], tuple[str, dict[str, Any]]] | None = None
        if "unscheduled" in info:
            self._fallback = saved = Kernel(
                typed(info["unscheduled"]["ptx"], str, "the PTX"), info["unscheduled"]["info"]
            )
            require(
                split_arguments(saved._info["arguments"])[0] == given and not saved._derived,
                "its fallback is another kernel",
            )
        self._remarks = check_remarks(info.get("remarks", []))
        self._sources: Mapping[str, str] = {}  # The text of source files, by name, where it is at hand.
        self._gpu = Launcher(self)

    def __repr__(self) -> str:
        return printable(f"<Kernel {self.name}({self._signature}), {self.num_warps} warps, {self.target}>")

    def __getitem__(self, grid: int | tuple[int, ...]) -> Callable[..., Any]:
        if _modes.entered and (other := _modes.stand_in(self._launch_where_it_lies, grid)):
            return other
        return partial(self._gpu.launch, check_grid(grid, self.cluster_size))

    def __call__(self, *args: Any, **keywords: Any) -> None:
        raise TypeError(f"a kernel needs a grid: write {self.name}[grid](...)")

    def bind(self, grid: int | tuple[int, ...], *args: Any) -> Callable[[], Any]:
        """Checks the grid and the arguments once, and returns the cheapest way to launch with them.

        Each call of the result queues the kernel on the stream that is then current. It holds the tensors'
        addresses: change their contents freely, but do not resize them. If it is made of host arrays
        inside `tw.simulating`, it simulates wherever it is called.
        """
        if _modes.is_simulating() and not any(map(is_on_gpu, args)):
            prepare_simulation(self, check_grid(grid, self.cluster_size), args)
            return partial(self.simulate(**_modes.simulation.get() or {})[grid], *args)
        return self._gpu.bind(check_grid(grid, self.cluster_size), args)

    @property
    def simulate(self) -> "_Simulation":
        """`k.simulate[grid](*args)` runs on the CPU, changes arrays in place, and returns a report.

        `k.simulate(seed=1)[grid](*args)` passes options on to `tw.sim.run`.
        """
        return _Simulation(self, {})

    @property
    def registers(self) -> int:
        """Registers of each thread."""
        return self._assemble().registers

    @property
    def spill_bytes(self) -> int:
        """Bytes that each thread stores to local memory for want of registers."""
        return self._assemble().spill_bytes

    def explain(self) -> Explanation:
        """Lists conversions, accesses and barriers by source line, with registers and shared memory."""
        names = ("name", "target", "num_warps", "registers", "spill_bytes", "shared_bytes")
        facts = {name: getattr(self, name) for name in names}
        facts["warnings"] = [*self._warnings, *self._assemble().warnings]
        return Explanation(facts, self._remarks, self._sources)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the kernel to one file, atomically."""
        self._assemble()
        write_atomically(path, self._to_bytes())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Kernel":
        """Reads a file that `save` wrote. That needs no MLIR, and runs no code from the file.

        Raises:
            OSError: The file cannot be read.
            ValueError: It is no saved kernel, or is truncated, altered or of a newer format.
        """
        with open(path, "rb") as file:
            data = file.read(_archive.LARGEST_FILE)
        try:
            return cls._from_bytes(data)
        except ValueError as error:
            raise ValueError(f"cannot load {os.fspath(path)}: {error}") from None

    def __reduce__(self) -> tuple[Any, ...]:
        return Kernel._from_bytes, (self._to_bytes(),)

    def _launch_where_it_lies(self, grid: int | tuple[int, ...], /, *values: Any, **keywords: Any) -> Any:
        if any(map(is_on_gpu, values)):
            return self._gpu.launch(check_grid(grid, self.cluster_size), *values, **keywords)
        return self.simulate[grid](*values, **keywords)

    @cached_property
    def _fallback(self) -> "Kernel | None":
        """The kernel with no schedule. There is none if the IR came with its schedule."""
        if self._compile_unscheduled is None:
            return None
        ptx, info = self._compile_unscheduled()
        if info["disjoint"] or split_arguments(info["arguments"])[1]:
            return None
        given = split_arguments(self._info["arguments"])[0]
        return Kernel(ptx, {**info, "arguments": [*given, *info["arguments"][len(given) :]]})

    @cached_property
    def _unscheduled(self) -> "Kernel":
        if self._fallback is None:
            raise ValueError(
                f"{self.name} was scheduled for arrays that TMA can describe and that do not overlap; pass "
                "such arrays, or compile the kernel from its unscheduled IR"
            )
        return self._fallback

    def _to_bytes(self, *, is_whole: bool = True) -> bytes:
        """The contents of a saved file, with a cubin only if there is one already.

        Unless it is whole, whoever loads it must supply `_compile_unscheduled`.
        """
        info = self._info
        if is_whole and self._derived and self._fallback:
            info = {**info, "unscheduled": {"ptx": self._fallback._ptx, "info": self._fallback._info}}
        return _archive.pack(self._ptx, info, self._binary)

    @classmethod
    def _from_bytes(cls, data: bytes) -> "Kernel":
        try:
            return cls(*_archive.unpack(data))
        except (AttributeError, LookupError, RecursionError, TypeError) as error:
            raise ValueError(f"the kernel's description is invalid: {error!r}") from None

    def _warn(self) -> None:
        """Issues the compiler's warnings, which need no ptxas."""
        _ptxas.warn(self._warnings)

    def _assemble(self) -> _ptxas.Binary:
        """Runs ptxas unless that is done."""
        if self._binary is None:
            self._binary = _ptxas.assemble(self.name, self._ptx, self.target)
            self._binary.warn()
        return self._binary

    def _loadable_cubin(self) -> bytes:
        """A cubin for this machine's driver. A saved one may come from a ptxas that is too new for it."""
        binary = self._assemble()
        if not driver_loads(binary.release):
            ptxas = choose(self.target)
            if not driver_loads(ptxas.release):
                raise RuntimeError(
                    f"the driver is too old for the cubins of ptxas {_ptxas.spell(ptxas.release)} "
                    f"({ptxas.path}); upgrade the driver, or name an older ptxas in TRITON_PTXAS_PATH"
                )
            binary = _ptxas.assemble(self.name, self._ptx, self.target)
            binary.warn()
        return binary.cubin


class _Assembly(Mapping[str, Any]):
    """A kernel's code in each form, made when it is first asked for."""

    def __init__(self, kernel: Kernel) -> None:
        self._makers: dict[str, Callable[[], Any]] = {
            "ptx": lambda: kernel._ptx,
            "cubin": lambda: kernel._assemble().cubin,
            "sass": lambda: _ptxas.disassemble(self["cubin"]),
        }
        self._made: dict[str, Any] = {}

    def __getitem__(self, form: str) -> Any:
        if form not in self._makers:
            raise KeyError(f"a kernel has no {form!r}; choose from {', '.join(self._makers)}")
        if form not in self._made:
            self._made[form] = self._makers[form]()
        return self._made[form]

    def __contains__(self, form: object) -> bool:
        return form in self._makers

    def __iter__(self) -> Iterator[str]:
        return iter(self._makers)

    def __len__(self) -> int:
        return len(self._makers)


class _Simulation:
    """What `kernel.simulate` gives: index it with a grid, or first call it with the simulator's options."""

    def __init__(self, kernel: Kernel, options: dict[str, Any]) -> None:
        self._kernel, self._options = kernel, options

    def __call__(self, *args: Any, **options: Any) -> "_Simulation":
        if args:
            raise TypeError(f"a kernel needs a grid: write {self._kernel.name}.simulate[grid](...)")
        return _Simulation(self._kernel, {**self._options, **options})

    def __getitem__(self, grid: int | tuple[int, ...]) -> Callable[..., Any]:
        return partial(self._run, check_grid(grid, self._kernel.cluster_size))

    def _run(self, grid: Grid, /, *values: Any, **keywords: Any) -> Any:
        from tilewright import sim

        kernel = self._kernel
        refuse_keywords(kernel.name, kernel._signature, keywords)
        ptx, arguments, own = prepare_simulation(kernel, grid, values)
        return sim.run(ptx, grid, arguments, **{**own, **(_modes.simulation.get() or {}), **self._options})
