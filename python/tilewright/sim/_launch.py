"""One kernel launch: its arguments, its shape, and its layout in memory."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from math import ceil, prod
from typing import Any, Literal

import numpy as np

from ._arguments import GlobalMemory, Multicast, aligned, scalar_bytes
from ._base.errors import LaunchError, UnsupportedError
from ._base.types import FIRST_SHARED, MAX_SHARED_BYTES, RANK_SHIFT, SIZES, WARP, Array
from ._ptx.decoder import literal
from ._ptx.program import Program, Symbol
from ._tensor_map import TensorMap

Source = Literal["ptx", "ir", "python"]
Triple = tuple[int, int, int]

# The limits of an H100.
_MULTIPROCESSORS = 132
_MAX_THREADS = 1024
_MAX_CLUSTER = 16
_MAX_GRID = (2**31 - 1, 65535, 65535)
_REGISTER_FILE = 65536
_LATEST_NS = 1 << 62


@dataclass(frozen=True)
class Rank:
    """The launch on one GPU of several. The fields are those of `run`.

    `start_ns` delays the launch, in the simulated time that `%globaltimer` reads.
    """

    ptx: str
    grid: int | Sequence[int]
    args: Sequence[object]
    num_warps: int | None = None
    shared_bytes: int = 0
    _: KW_ONLY
    cluster_size: int | Sequence[int] | None = None
    entry: str | None = None
    names: Sequence[str] | None = None
    shared_buffers: Sequence[tuple[str, int, int]] = ()
    start_ns: int = 0
    source: Source = "ptx"
    dependent_launch: bool = False


def _triple(value: int | Sequence[int], what: str, least: int) -> Triple:
    try:
        sizes = [operator.index(n) for n in (value if isinstance(value, Sequence) else [value])]
    except TypeError:
        sizes = []
    if not 1 <= len(sizes) <= 3 or min(sizes) < least:
        raise LaunchError(f"{what} must be one to three integers of at least {least}, not {value!r}")
    x, y, z = [*sizes, 1, 1][:3]
    return x, y, z


def simulated_time(value: float, what: str) -> int:
    if not isinstance(value, int | float | np.integer | np.floating) or not value < _LATEST_NS:
        raise LaunchError(f"{what} must be a number of nanoseconds below 2**62, not {value!r}")
    return ceil(max(value, 0))


def _coordinates(index: int, sizes: Triple) -> Triple:
    return index % sizes[0], index // sizes[0] % sizes[1], index // (sizes[0] * sizes[1])


class Launch:
    def __init__(
        self, rank: int, given: Rank, program: Program, memory: GlobalMemory, has_ranks: bool
    ) -> None:
        self.rank, self.given, self.program = rank, given, program
        if given.source not in ("ptx", "ir", "python"):
            raise LaunchError(f'source must be "ptx", "ir" or "python", not {given.source!r}')
        self._shape_grid()
        self._shape_block()
        self._pointers = {
            symbol.offset: memory.add(self._initial(symbol), f"the variable {symbol.variable.name}")
            for symbol in program.symbols
            if symbol.space == "global"
        }
        self._constants = np.zeros(program.sizes["const"], np.uint8)
        for symbol in program.symbols:
            if symbol.space == "const":
                self._constants[symbol.offset :][: symbol.variable.size] = self._initial(symbol)
        self._parameters = self._bind_arguments(memory, f" of rank {rank}" * has_ranks)

    def describe(self, first_op: int, may_overlap: bool) -> tuple[Any, ...]:
        """For the engine. `first_op` is the number that it gives to the program's first instruction."""
        directives, local_bytes = self.program.directives, self.program.sizes["local"]
        share = _REGISTER_FILE // (self.threads * max([1, *directives.get("minnctapersm", ())[:1]])) // 8 * 8
        wanted = next(iter(directives.get("maxnreg", ())), 256)
        # ptxas drops setmaxnreg unless it can tell how many registers a thread starts with.
        has_budgets = "maxnreg" in directives or "minnctapersm" in directives
        return (
            first_op, simulated_time(self.given.start_ns, "start_ns"), self.cluster_count, self.capacity,
            self._thread_count, self.cluster_blocks, self.shared_end, local_bytes, self.local_stride,
            min(wanted + -wanted % 8, share), has_budgets, self.given.source != "ptx", may_overlap,
            self._parameters, self._constants.tobytes(), self._clusters, self.cluster_shape, *self._presets(),
        )  # fmt: skip

    def _shape_grid(self) -> None:
        given, required = self.given, self.program.directives.get("reqnctapercluster")
        self.grid = _triple(given.grid, "the grid", 0)
        if any(n > most for n, most in zip(self.grid, _MAX_GRID, strict=True)):
            raise LaunchError(f"the grid {self.grid} exceeds the GPU's limit of {_MAX_GRID}")
        size = (required or 1) if given.cluster_size is None else given.cluster_size
        self.cluster_shape = _triple(size, "cluster_size", 1)
        if required and self.cluster_shape != _triple(required, ".reqnctapercluster", 1):
            raise LaunchError(f"cluster_size is {given.cluster_size}, but the kernel requires {required}")
        self.cluster_blocks = prod(self.cluster_shape)
        if self.cluster_blocks > _MAX_CLUSTER:
            raise LaunchError(f"a cluster has at most {_MAX_CLUSTER} blocks, not {self.cluster_blocks}")
        if any(n % size for n, size in zip(self.grid, self.cluster_shape, strict=True)):
            raise LaunchError(
                f"the grid {self.grid} counts blocks, and must be a multiple of the cluster "
                f"{self.cluster_shape}"
            )
        self._clusters = _triple(
            [n // size for n, size in zip(self.grid, self.cluster_shape, strict=True)], "", 0
        )
        self.cluster_count = prod(self._clusters)

    def _shape_block(self) -> None:
        given, program = self.given, self.program
        required = program.directives.get("reqntid")
        threads = WARP * _triple(4 if given.num_warps is None else given.num_warps, "num_warps", 1)[0]
        self._block_shape = _triple(required or threads, ".reqntid", 1)
        self._thread_count = prod(self._block_shape)
        warps = -(-self._thread_count // WARP)
        if given.num_warps not in (None, warps):
            raise LaunchError(f"num_warps is {given.num_warps}, but the kernel requires {warps} (.reqntid)")
        if self._thread_count > (
            most := min(_MAX_THREADS, prod(program.directives.get("maxntid", (_MAX_THREADS,))))
        ):
            raise LaunchError(f"{warps} warps are {self._thread_count} threads, and a block can have {most}")
        self.threads = warps * WARP
        static_end = FIRST_SHARED + program.sizes["shared"]
        self._dynamic_start = static_end + -static_end % program.dynamic_align
        self.shared_end = (
            self._dynamic_start + operator.index(given.shared_bytes) if given.shared_bytes else static_end
        )
        if given.shared_bytes < 0 or self.shared_end - FIRST_SHARED > MAX_SHARED_BYTES:
            raise LaunchError(
                f"a block has 0 to {MAX_SHARED_BYTES} bytes of shared memory; this one asks for "
                f"{given.shared_bytes} and has {program.sizes['shared']} more in variables"
            )
        self.local_stride = program.sizes["local"] + -program.sizes["local"] % 32
        per_multiprocessor = min(
            32, 2 * _MAX_THREADS // (warps * WARP), (MAX_SHARED_BYTES + FIRST_SHARED) // self.shared_end
        )
        self.capacity = _MULTIPROCESSORS * per_multiprocessor // self.cluster_blocks

    # Variables and arguments

    def _initial(self, symbol: Symbol) -> Array:
        variable = symbol.variable
        data, size = aligned(variable.size), SIZES[variable.type]
        try:
            words = [literal(text.strip(), variable.type) & (1 << 8 * size) - 1 for text in variable.initial]
            data.view(f"u{size}")[: len(words)] = words
        except ValueError:
            raise UnsupportedError(
                f"PTX line {variable.ptx_line}: `{variable.name}` must be initialised with at most "
                f"{variable.size // size} plain numbers"
            ) from None
        return data

    def _bind_arguments(self, memory: GlobalMemory, suffix: str) -> bytes:
        given, params, block = self.given, self.program.params, bytearray(self.program.sizes["param"])
        if len(given.args) != len(params):
            hint = " (Triton's kernels end in two more pointers: pass None)" * (
                len(params) - len(given.args) == 2
            )
            raise LaunchError(
                f"`{self.program.name}` takes {len(params)} arguments, not {len(given.args)}{hint}"
            )
        for index, (value, param) in enumerate(zip(given.args, params, strict=True)):
            name = (
                f"argument `{given.names[index]}`"
                if index < len(given.names or ()) and given.names
                else f"argument {index}"
            )
            name += suffix
            if isinstance(value, TensorMap):
                pointer = memory.add(value.array, name, value._overhang)
                value = value._fields._replace(address=pointer).encode()
                if len(value) != param.variable.size:
                    raise LaunchError(
                        f"{name} does not take a tensor map by value; to point to one, pass its `to_array()`"
                    )
            elif value is None or isinstance(value, np.ndarray | Multicast):
                if param.variable.size != 8 or param.variable.type == "f64":
                    raise LaunchError(
                        f"{name} is not a pointer, and cannot take {'None' if value is None else 'an array'}"
                    )
                value = 0 if value is None else memory.add(value, name)
            block[param.offset : param.offset + param.variable.size] = scalar_bytes(
                value, param.variable, name
            )
        return bytes(block)

    def shared_place(self, offset: int) -> tuple[str, int]:
        """The buffer at an offset in shared memory, and the offset within it."""
        for symbol in self.program.symbols:
            if symbol.space == "shared" and 0 <= offset - FIRST_SHARED - symbol.offset < symbol.variable.size:
                return symbol.variable.name, offset - FIRST_SHARED - symbol.offset
        offset -= self._dynamic_start
        # Buffers with separate lifetimes may share bytes.
        named = [
            (name, offset - start)
            for name, start, size in self.given.shared_buffers
            if 0 <= offset - start < size
        ]
        if named:
            return named[0][0] + "".join(f" (also byte {at} of {name})" for name, at in named[1:]), named[0][
                1
            ]
        dynamic = [
            s.variable.name for s in self.program.symbols if s.space == "shared" and not s.variable.size
        ]
        return dynamic[0] if dynamic else "shared memory", offset

    # Blocks

    def block_index(self, cluster: int, rank: int) -> Triple:
        places = zip(
            _coordinates(cluster, self._clusters),
            self.cluster_shape,
            _coordinates(rank, self.cluster_shape),
            strict=True,
        )
        x, y, z = (outer * size + inner for outer, size, inner in places)
        return x, y, z

    def _presets(self) -> tuple[list[Any], list[Any]]:
        """The registers that a block starts with: constants, variables' addresses and special registers.

        First those that all blocks have alike, with one value or one a thread. Then those that are a base
        plus a factor times a coordinate of the block.
        """
        fixed: list[Any] = [(register, (value,)) for register, value in self.program.constants.items()]
        varying: list[Any] = []
        for register, (symbol, offset) in self.program.addresses.items():
            if symbol.space == "shared":
                start = FIRST_SHARED + symbol.offset if symbol.variable.size else self._dynamic_start
                varying.append((register, "cluster_ctarank", 0, start + offset, 1 << RANK_SHIFT))
            else:
                start = self._pointers[symbol.offset] if symbol.space == "global" else symbol.offset
                fixed.append((register, (start + offset,)))
        for register, special in self.program.specials.items():
            name, _, axis = special[1:].partition(".")
            if name in ("ctaid", "clusterid", "cluster_ctaid", "cluster_ctarank", "smid"):
                varying.append((register, name, "xyz".index(axis), 0, 1))
            else:
                value = self._special(name)
                fixed.append((register, np.ravel(value["xyz".index(axis)] if axis else value).tolist()))
        return fixed, varying

    def _special(self, name: str) -> Any:
        thread = np.arange(self.threads)
        if name.startswith("lanemask"):
            own, end = 1 << thread % WARP, 1 << WARP
            masks = {"eq": own, "lt": own - 1, "le": 2 * own - 1, "ge": end - own, "gt": end - 2 * own}
            return masks[name[-2:]]
        return {
            "tid": _coordinates(thread, self._block_shape),  # type: ignore[arg-type]
            "ntid": self._block_shape,
            "nctaid": self.grid,
            "nclusterid": self._clusters,
            "cluster_nctaid": self.cluster_shape,
            "laneid": thread % WARP,
            "warpid": thread // WARP,
            "nwarpid": 2 * _MAX_THREADS // WARP,
            "nsmid": _MULTIPROCESSORS,
            "gridid": 1,
            "cluster_nctarank": self.cluster_blocks,
            "is_explicit_cluster": self.cluster_blocks > 1,
            "dynamic_smem_size": self.given.shared_bytes,
            "total_smem_size": self.shared_end - FIRST_SHARED,
        }[name]
