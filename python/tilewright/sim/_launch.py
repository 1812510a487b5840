"""One kernel launch: its arguments, its layout in memory, and which of its clusters are resident."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from ._arguments import Multicast, aligned, scalar_bytes
from ._clocks import Agents
from ._cluster import Cluster
from ._decoder import literal
from ._dependence import Dependence
from ._errors import LaunchError, UnsupportedError
from ._memory import FIRST_SHARED, MAX_SHARED_BYTES, RANK_SHIFT, Memory, Window
from ._program import Program, Symbol
from ._report import Report
from ._stamps import AGENT
from ._tensor_map import TensorMap
from ._types import SIZES, WARP, Array

if TYPE_CHECKING:
    from ._machine import Machine

Triple = tuple[int, int, int]

# The limits of an H100.
_MULTIPROCESSORS = 132
_MAX_THREADS = 1024
_MAX_CLUSTER = 16
_MAX_GRID = (2**31 - 1, 65535, 65535)
_SHUFFLE_WINDOW = 8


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


def _triple(value: int | Sequence[int], what: str, least: int) -> Triple:
    try:
        sizes = [operator.index(n) for n in (value if isinstance(value, Sequence) else [value])]
    except TypeError:
        sizes = []
    if not 1 <= len(sizes) <= 3 or min(sizes) < least:
        raise LaunchError(f"{what} must be one to three integers of at least {least}, not {value!r}")
    x, y, z = [*sizes, 1, 1][:3]
    return x, y, z


def _coordinates(index: int, sizes: Triple) -> Triple:
    return index % sizes[0], index // sizes[0] % sizes[1], index // (sizes[0] * sizes[1])


class Launch:
    def __init__(self, machine: Machine, rank: int, given: Rank, program: Program) -> None:
        self.machine, self.rank, self.given, self.program = machine, rank, given, program
        self.dependence = Dependence(program.ops)
        self.report = Report()
        self.printed: list[str] = []
        self.resident: list[Cluster] = []
        self._shape_grid()
        self._shape_block()
        self._pointers = {
            symbol.offset: machine.memory.add(self._initial(symbol), f"the variable {symbol.variable.name}")
            for symbol in program.symbols
            if symbol.space == "global"
        }
        self.windows = {
            "param": self._read_only("param", "the parameters"),
            "const": self._read_only("const", "constant memory"),
        }
        for symbol in program.symbols:
            if symbol.space == "const":
                self.windows["const"].memory.data[symbol.offset :][: symbol.variable.size] = self._initial(
                    symbol
                )
        self._bind_arguments()
        self.waiting = self.cluster_count
        self._order = self._cluster_order()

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
        self.thread_count = prod(self._block_shape)
        warps = -(-self.thread_count // WARP)
        if given.num_warps not in (None, warps):
            raise LaunchError(f"num_warps is {given.num_warps}, but the kernel requires {warps} (.reqntid)")
        if self.thread_count > (
            most := min(_MAX_THREADS, prod(program.directives.get("maxntid", (_MAX_THREADS,))))
        ):
            raise LaunchError(f"{warps} warps are {self.thread_count} threads, and a block can have {most}")
        self.agents = Agents(
            self.cluster_blocks, warps * WARP, program.has_bulk_groups, program.has_mbarriers
        )
        if self.agents.count > AGENT:
            raise UnsupportedError(f"a cluster of {self.agents.threads} threads is too large to simulate")
        static_end = FIRST_SHARED + program.sizes["shared"]
        self._dynamic_start = static_end + -static_end % program.dynamic_align
        self.shared_end = self._dynamic_start + given.shared_bytes if given.shared_bytes else static_end
        if given.shared_bytes < 0 or self.shared_end - FIRST_SHARED > MAX_SHARED_BYTES:
            raise LaunchError(
                f"a block has 0 to {MAX_SHARED_BYTES} bytes of shared memory; this one asks for "
                f"{given.shared_bytes} and has {program.sizes['shared']} more in variables"
            )
        self.local_bytes = program.sizes["local"] + -program.sizes["local"] % 32
        per_multiprocessor = min(
            32, 2 * _MAX_THREADS // (warps * WARP), (MAX_SHARED_BYTES + FIRST_SHARED) // self.shared_end
        )
        self.capacity = _MULTIPROCESSORS * per_multiprocessor // self.cluster_blocks

    # Variables and arguments

    def _read_only(self, space: str, name: str) -> Window:
        size = self.program.sizes[space]
        return Window(
            Memory.blank(space, size, lambda offset: (name, offset)), 0, 0, size, name, writable=False
        )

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

    def _bind_arguments(self) -> None:
        given, params = self.given, self.program.params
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
            name += f" of rank {self.rank}" * self.machine.has_ranks
            if isinstance(value, TensorMap):
                pointer = self.machine.memory.add(value.array, name, value._overhang)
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
                value = 0 if value is None else self.machine.memory.add(value, name)
            raw = np.frombuffer(scalar_bytes(value, param.variable, name), np.uint8)
            self.windows["param"].memory.data[param.offset :][: len(raw)] = raw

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

    def local_place(self, offset: int) -> tuple[str, int]:
        return "local memory", offset % self.local_bytes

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

    def presets(self, cluster: int, rank: int) -> Iterator[tuple[int, Array | int]]:
        """The registers that a block starts with: constants, variables' addresses and special registers."""
        yield from self.program.constants.items()
        for register, (symbol, offset) in self.program.addresses.items():
            if symbol.space == "global":
                start = self._pointers[symbol.offset]
            elif symbol.space == "shared":
                start = (rank << RANK_SHIFT) + (
                    FIRST_SHARED + symbol.offset if symbol.variable.size else self._dynamic_start
                )
            else:
                start = symbol.offset
            yield register, start + offset & (1 << 64) - 1
        thread = np.arange(self.agents.per_block)
        own = 1 << thread % WARP
        triples = {
            "tid": _coordinates(thread, self._block_shape),  # type: ignore[arg-type]
            "ntid": self._block_shape,
            "ctaid": self.block_index(cluster, rank),
            "nctaid": self.grid,
            "clusterid": _coordinates(cluster, self._clusters),
            "nclusterid": self._clusters,
            "cluster_ctaid": _coordinates(rank, self.cluster_shape),
            "cluster_nctaid": self.cluster_shape,
        }
        values: dict[str, Array | int] = {
            "laneid": thread % WARP,
            "warpid": thread // WARP,
            "nwarpid": 2 * _MAX_THREADS // WARP,
            "smid": (cluster * self.cluster_blocks + rank) % _MULTIPROCESSORS,
            "nsmid": _MULTIPROCESSORS,
            "gridid": 1,
            "cluster_ctarank": rank,
            "cluster_nctarank": self.cluster_blocks,
            "is_explicit_cluster": self.cluster_blocks > 1,
            "dynamic_smem_size": self.given.shared_bytes,
            "total_smem_size": self.shared_end - FIRST_SHARED,
            "lanemask_eq": own,
            "lanemask_lt": own - 1,
            "lanemask_le": 2 * own - 1,
            "lanemask_ge": (1 << WARP) - own,
            "lanemask_gt": (1 << WARP) - 2 * own,
        }
        for register, special in self.program.specials.items():
            name, _, axis = special[1:].partition(".")
            yield register, triples[name]["xyz".index(axis)] if axis else values[name]

    def _cluster_order(self) -> Iterator[int]:
        for start in range(0, self.cluster_count, _SHUFFLE_WINDOW):
            window = list(range(start, min(start + _SHUFFLE_WINDOW, self.cluster_count)))
            if self.machine.seed:
                self.machine.random.shuffle(window)
            yield from window

    def next_cluster(self) -> int:
        self.waiting -= 1
        return next(self._order)
