"""Warp roles, and the named barriers between them."""

from collections.abc import Callable
from typing import Any

from tilewright.language._control.calls import callee
from tilewright.language._core import dtypes as types
from tilewright.language._core import ir, ods
from tilewright.language._core.state import Snapshot, visible_roots
from tilewright.language._core.trace import (
    KernelError,
    Scope,
    Value,
    current,
    inside,
    integer_type,
    new_scope,
    op,
)
from tilewright.language._tiles.convert import as_constant, describe
from tilewright.language._tiles.tile import Tile


class Role:
    """A function that some of the block's warps run; `tw.roles` starts it.

    Args:
        function: Called with `args`. It may use scalars, tensors, buffers and barriers from outside, but no
            tiles. What it changes in variables and objects stays in the role.
        warps: A power of two. Layouts, conversions and barriers in the role involve only these warps.
        copies: Runs this many such groups of warps on one copy of the code; see `tw.role_index`. Each has
            its own copy of the buffers that the function allocates.
        registers: The budget of each thread: a multiple of 8 from 24 to 256. It applies to whole warpgroups.
    """

    __module__ = "tilewright"
    _if_dropped = "this role never starts; pass it to tw.roles(...)"

    def __init__(
        self,
        function: Callable[..., None],
        *args: Any,
        warps: int = 4,
        copies: int = 1,
        registers: int | None = None,
    ) -> None:
        if not callable(function):
            raise KernelError(
                f"a role takes a function, but got {describe(function)}; write tw.Role(f, x) to call f(x)"
            )
        self._function, self._args = function, args
        self._name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
        self._warps, self._copies = as_constant(warps, "warps"), as_constant(copies, "copies")
        self._registers = None if registers is None else as_constant(registers, "registers")
        if self._warps not in (1, 2, 4, 8, 16, 32):
            raise KernelError(f"a role has {warps} warps; use 1, 2, 4, 8, 16 or 32, or several copies of it")

    def _trace(self) -> None:
        role = op(
            ods.hopper.role,
            name=self._name,
            warps=self._warps,
            copies=self._copies,
            registers=self._registers,
        )
        index = [integer_type(32)] if self._copies > 1 else []
        before = Snapshot([*visible_roots(), (self._name, self._function), ("the arguments", self._args)])
        with inside(new_scope(role, 0, index, f"the role '{self._name}'", self._warps)):
            if callee(self._function)(*self._args) is not None:
                raise KernelError(
                    f"the role '{self._name}' returns a value, which other warps cannot see; store it instead"
                )
        before.restore()


def _open_role() -> Scope | None:
    return next((s for s in current().scopes if s.block.owner.name == ods.hopper.role), None)


def roles(*members: Role) -> None:
    """Splits the block's warps among the roles, in order, and runs them side by side.

    All warps meet before the roles start, and again before any code that follows. The kernel's `num_warps`
    must cover the roles; warps that are left over idle.
    """
    if not members or not all(isinstance(member, Role) for member in members):
        raise KernelError("this takes one or more roles, as in tw.roles(tw.Role(f, x), tw.Role(g, y))")
    if _open_role():
        raise KernelError("a role cannot split into roles; list them all in the kernel's tw.roles")
    with inside(new_scope(op(ods.hopper.roles), 0, [], "the roles")):
        for member in members:
            member._trace()


def role_index() -> Tile | int:
    """Which copy of its role this is: a run-time int32, or the Python 0 if the role has one copy."""
    if (role := _open_role()) is None:
        raise KernelError("this code runs in no role; start it with tw.roles(tw.Role(...))")
    return Tile(role.block.arguments[0], types.int32) if len(role.block.arguments) else 0


def _declare(kind: ir.Name, **fields: Any) -> ir.Value:
    """The op and the type of its result have one name."""
    return op(kind, [], [ir.Type(f"!{kind}")], **fields).result


class NamedBarrier(Value):
    """A hardware barrier that completes when every thread of every role that uses it has arrived once.

    The compiler gives it one of the block's 16 ids, and counts its threads.

    Args:
        name: What messages call it.
        threads: The count, if only some copies of a role come.
    """

    __module__ = "tilewright"

    def __init__(self, name: str = "barrier", *, threads: int | None = None) -> None:
        count = None if threads is None else as_constant(threads, "threads")
        super().__init__(_declare(ods.hopper.named_barrier, name=str(name), threads=count))

    def __repr__(self) -> str:
        return "a named barrier"

    def sync(self) -> None:
        """Arrives, and waits until the barrier completes."""
        op(ods.hopper.named_sync, [self])

    def arrive(self) -> None:
        """Arrives, and goes on. The role must not arrive again before the barrier has completed."""
        op(ods.hopper.named_arrive, [self])


class Turns(Value):
    """A ring in which two or three warpgroups take turns: `with turns:` runs its body in one turn.

    The members are the roles that use it and their copies, in order, and the first has the first turn. Each
    has 4 warps, and all must take the same number of turns.

    Args:
        enabled: If false, the ring emits nothing.
    """

    __module__ = "tilewright"

    def __init__(self, enabled: bool = True) -> None:
        super().__init__(_declare(ods.hopper.turns, disabled=not as_constant(enabled, "enabled")))

    def __repr__(self) -> str:
        return "a ring of turns"

    def wait(self) -> None:
        """Waits for this warpgroup's turn."""
        op(ods.hopper.turn_wait, [self])

    def pass_on(self) -> None:
        """Ends this warpgroup's turn."""
        op(ods.hopper.turn_pass, [self])

    def __enter__(self) -> None:
        self.wait()

    def __exit__(self, kind: type[BaseException] | None, *details: Any) -> None:
        if kind is None:
            self.pass_on()
