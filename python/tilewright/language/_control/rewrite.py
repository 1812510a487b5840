"""Rewrites a function's syntax so that its control flow can depend on run-time values.

The result is still ordinary Python, and runs as such. Each `if` and loop asks an object from branches.py
or loops.py which statements to run. `return`, `break` and `continue` set flags, and the statements after
them run under `if not flag`. Every name that is added starts with `_tw_`.
"""

import ast
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from tilewright.language._control.branches import FLAG

_RETURNED = f"{FLAG}_return"
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)


def _template(at: ast.AST, text: str, **parts: Any) -> list[ast.stmt]:
    """Parses statements, places them at `at`, and puts `parts` in place of the names that are their keys."""

    class Fill(ast.NodeTransformer):
        def visit_Expr(self, node: ast.Expr) -> Any:
            part = parts.get(node.value.id) if isinstance(node.value, ast.Name) else None
            return (
                (part or [ast.copy_location(ast.Pass(), at)])
                if isinstance(part, list)
                else self.generic_visit(node)
            )

        def visit_Name(self, node: ast.Name) -> Any:
            return parts.get(node.id, node)

    tree = ast.parse(text)
    for node in ast.walk(tree):
        ast.copy_location(node, at)
        if hasattr(node, "end_lineno"):  # Else Python reports a method's call at the statement's last line.
            node.end_lineno, node.end_col_offset = node.lineno, node.col_offset + 64  # type: ignore[attr-defined]
    return Fill().visit(tree).body


def _expression(at: ast.AST, text: str, **parts: Any) -> ast.expr:
    return _template(at, f"_ = {text}", **parts)[0].value  # type: ignore[attr-defined]


def _own_nodes(nodes: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """Walks without entering nested functions and classes."""
    for node in nodes:
        yield node
        if not isinstance(node, _SCOPES):
            yield from _own_nodes(list(ast.iter_child_nodes(node)))


def _can_delay(*nodes: ast.AST) -> bool:
    """Whether expressions mean the same inside a lambda."""
    return not any(
        isinstance(node, ast.NamedExpr | ast.Yield | ast.YieldFrom) or getattr(node, "id", "") == "super"
        for node in _own_nodes(nodes)
    )


def _assigned(nodes: Sequence[ast.AST]) -> tuple[str, ...]:
    stores = (n.id for n in _own_nodes(nodes) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))
    return tuple(dict.fromkeys(stores))


def _exits(statements: Sequence[ast.AST], kind: type) -> bool:
    """Whether statements can leave their block by this kind of jump."""
    for node in statements:
        inner = list(ast.iter_child_nodes(node))
        if kind is not ast.Return and isinstance(node, ast.For | ast.While):
            inner = list(node.orelse)
        if isinstance(node, kind) or (not isinstance(node, (*_SCOPES, ast.expr)) and _exits(inner, kind)):
            return True
    return False


class Rewriter(ast.NodeTransformer):
    """Visit a function or a lambda. The result needs the module calls.py under the name `_tw_`."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._flags: dict[type, str] = {}  # The flag that each kind of jump sets here.
        self._declared: list[str] = []

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        outer = self._flags, self._declared
        self._flags, self._declared = {ast.Return: _RETURNED}, [_RETURNED]
        names = {n.id for n in ast.walk(ast.Module(node.body, [])) if isinstance(n, ast.Name)}
        names |= {n.arg for n in ast.walk(node.args) if isinstance(n, ast.arg)}
        names |= {n.name for n in _own_nodes(node.body) if isinstance(n, ast.FunctionDef)}
        declarations = [n for n in _own_nodes(node.body) if isinstance(n, ast.Nonlocal)]
        last = node.body[-1]
        endless = isinstance(last, ast.While) and getattr(last.test, "value", None) is True
        ending = [] if endless and not _exits(last.body, ast.Break) else _template(last, "return")  # type: ignore[attr-defined]
        body = self._block([*node.body, *ending], is_last=True)
        variables = ", ".join([*sorted(names), *self._declared, "_tw_result"])
        node.body = declarations + _template(
            node,
            f"{' = '.join(self._declared)} = False\n"
            "_tw_result = _tw_.ANYTHING\n"
            f"with _tw_.Frame(lambda: ({variables})) as _tw_frame:\n"
            "    BODY\n"
            "return _tw_result",
            BODY=body,
        )
        self._flags, self._declared = outer
        return node

    def _block(self, statements: Sequence[ast.stmt], is_last: bool = False) -> list[ast.stmt]:
        """`is_last` says that the function ends with these statements."""
        done: list[ast.stmt] = []
        for count, statement in enumerate(statements, 1):
            flags = self._set_by([statement])
            is_jump = isinstance(statement, ast.Return | ast.Break | ast.Continue)
            new = self.visit(statement)
            done += new if isinstance(new, list) else [new]
            if flags:
                rest = [] if is_jump else self._block(statements[count:], is_last)
                return done + self._unless(flags, rest, statement, is_last)
        return done

    def _set_by(self, statements: Sequence[ast.AST]) -> list[str]:
        """The flags of the jumps by which these statements, not yet rewritten, can be left."""
        return [flag for kind, flag in self._flags.items() if _exits(statements, kind)]

    def _unless(
        self, flags: Sequence[str], body: list[ast.stmt], at: ast.AST, is_last: bool = False
    ) -> list[ast.stmt]:
        for flag in flags if body else ():
            left, stayed = _template(at, f"{flag} = True"), _template(at, f"{flag} = False")
            body = self._branch(at, _expression(at, flag), left, stayed + body, is_last)
        return body

    def _branch(
        self, at: ast.AST, test: ast.expr, then: Any, otherwise: Any, is_last: bool = False
    ) -> list[ast.stmt]:
        name = f"_tw_{next(self._numbers)}"
        text = (
            f"{name} = _tw_.Branch(TEST, _tw_frame, {is_last})\n"
            f"if {name}.then():\n    THEN\n"
            f"if {name}.otherwise():\n    OTHERWISE\n"
            f"{name}.close()"
        )
        return _template(at, text, TEST=test, THEN=then, OTHERWISE=otherwise)

    def visit_If(self, node: ast.If) -> Any:
        return self._branch(node, self.visit(node.test), self._block(node.body), self._block(node.orelse))

    def _loop(self, node: ast.For | ast.While, text: str, **parts: Any) -> list[ast.stmt]:
        """`text` has {name} for the loop's object and {rest} for its last arguments."""
        number, outer = next(self._numbers), self._flags
        own: dict[type, str] = {
            k: f"{FLAG}_{k.__name__}{number}" for k in (ast.Break, ast.Continue) if _exits(node.body, k)
        }
        self._declared += own.values()
        self._flags = {ast.Return: _RETURNED, **own}
        stops = tuple(self._flags[kind] for kind in (ast.Break, ast.Return) if _exits(node.body, kind))
        rest = f"_tw_frame, {stops}, {_assigned(node.body)}"
        body, self._flags = self._block(node.body), outer
        if ast.Continue in own:
            body += _template(node, f"_tw_frame.land({own[ast.Continue]!r})")
        loop = _template(node, text.format(name=f"_tw_{number}", rest=rest), BODY=body, **parts)
        loop += self._unless(stops, self._block(node.orelse), node)
        return loop + (_template(node, f"_tw_frame.land({own[ast.Break]!r})") if ast.Break in own else [])

    def visit_For(self, node: ast.For) -> Any:
        target = node.target.id if isinstance(node.target, ast.Name) else None
        text = (
            f"{{name}} = _tw_.ForLoop(ITEMS, _tw_.iterate, {target!r}, {{rest}})\n"
            "while {name}.more():\n"
            "    with {name}:\n"
            "        TARGET = {name}.item\n"
            "        BODY"
        )
        return self._loop(node, text, ITEMS=self.visit(node.iter), TARGET=node.target)

    def visit_While(self, node: ast.While) -> Any:
        text = (
            "{name} = _tw_.WhileLoop({rest})\n"
            "while {name}.more():\n"
            "    with {name}:\n"
            "        if {name}.test(TEST):\n"
            "            BODY"
        )
        return self._loop(node, text, TEST=self.visit(node.test))

    def visit_Return(self, node: ast.Return) -> Any:
        value = self.visit(node.value) if node.value else _expression(node, "None")
        return _template(node, f"_tw_result = VALUE\n{_RETURNED} = True", VALUE=value)

    def visit_Break(self, node: ast.Break | ast.Continue) -> Any:
        return _template(node, f"{self._flags[type(node)]} = True")

    visit_Continue = visit_Break

    def visit_With(self, node: ast.With) -> Any:
        for item in node.items:
            manager = self.visit(item.context_expr)
            item.context_expr = _expression(manager, "_tw_.Managed(MANAGER)", MANAGER=manager)
        node.body = self._block(node.body)
        return node

    def visit_Try(self, node: ast.Try | ast.TryStar) -> Any:
        flags = self._set_by(node.body)
        own, outer = self._set_by(node.finalbody), f"_tw_{next(self._numbers)}"
        node.finalbody = self._finally(node, self._set_by([*node.body, *node.handlers, *node.orelse]))
        node.body = self._block(node.body)
        node.orelse = self._unless(flags, self._block(node.orelse), node)
        for handler in node.handlers:
            handler.body = _template(handler, "if _tw_.is_refusal():\n    raise") + self._block(handler.body)
        if not own:
            return node
        node.finalbody[:0] = _template(node, f"_tw_.check_no_exception({outer})")
        return [*_template(node, f"{outer} = _tw_.exception()"), node]

    visit_TryStar = visit_Try

    def _finally(self, node: ast.Try | ast.TryStar, pending: Sequence[str]) -> list[ast.stmt]:
        """The jumps that are under way pause for a `finally`, and go on unless it makes one of its own."""
        if not node.finalbody or not pending:
            return self._block(node.finalbody)
        saved, flags = f"_tw_{next(self._numbers)}", ", ".join(pending)
        names = {n.id for n in ast.walk(ast.Module(node.finalbody, [])) if isinstance(n, ast.Name)}
        pause = [f"{saved} = {flags}", *(f"_tw_frame.land({flag!r}, {sorted(names)})" for flag in pending)]
        own, resume = self._set_by(node.finalbody), _template(node, f"{flags} = {saved}")
        body = self._block(node.finalbody)
        return _template(node, "\n".join(pause)) + body + self._unless(own, resume, node)

    def visit_Match(self, node: ast.Match) -> Any:
        node.subject = _expression(node, "_tw_.subject(VALUE)", VALUE=self.visit(node.subject))
        for case in node.cases:
            case.guard, case.body = case.guard and self.visit(case.guard), self._block(case.body)
        return node

    def visit_Assert(self, node: ast.Assert) -> Any:
        source = ast.unparse(node.test)
        message = self.visit(node.msg) if node.msg else _expression(node, repr(source))
        return _template(
            node, "_tw_.check(TEST, lambda: MESSAGE)", TEST=self.visit(node.test), MESSAGE=message
        )

    def visit_Raise(self, node: ast.Raise) -> Any:
        return [*_template(node, "_tw_.raising(_tw_frame)"), node]

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        node.value = node.value and self.visit(node.value)
        return node

    def visit_Nonlocal(self, node: ast.Nonlocal) -> Any:
        return ast.copy_location(ast.Pass(), node)  # It has moved to the top.

    def visit_Global(self, node: ast.Global) -> Any:
        return _template(node, "_tw_.refuse('a kernel cannot assign globals; return the value instead')")

    def visit_AsyncFunctionDef(self, node: ast.AsyncFunctionDef) -> Any:
        return _template(node, "_tw_.refuse('async functions do not run in kernels; use a plain def')")

    def visit_ClassDef(self, node: ast.ClassDef) -> Any:
        return node  # Its methods are rewritten when they are called.

    def visit_Call(self, node: ast.Call, through: str = "callee") -> Any:
        self.generic_visit(node)
        node.func = _expression(node.func, f"_tw_.{through}(FUNCTION)", FUNCTION=node.func)
        return node

    def visit_comprehension(self, node: ast.comprehension) -> Any:
        self.generic_visit(node)
        node.iter = _expression(node.iter, "_tw_.watched(ITEMS)", ITEMS=node.iter)
        return node

    def visit_Yield(self, node: ast.Yield) -> Any:
        value = self.visit(node.value) if node.value else _expression(node, "None")
        node.value = _expression(node, "_tw_frame.yielding(VALUE)", VALUE=value)
        return node

    def visit_Expr(self, node: ast.Expr) -> Any:
        if isinstance(node.value, ast.Call):
            self.visit_Call(node.value, through="for_effect")
            return node
        if not isinstance(node.value, ast.YieldFrom):
            return self.generic_visit(node)
        loop = _template(node, "for _tw_item in ITEMS:\n    yield _tw_item", ITEMS=node.value.value)[0]
        return self.visit(loop)

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        can_delay = _can_delay(*node.values[1:])
        self.generic_visit(node)
        if not can_delay:
            return node
        *others, result = node.values
        for first in reversed(others):
            function = "both" if isinstance(node.op, ast.And) else "either"
            result = _expression(node, f"_tw_.{function}(FIRST, lambda: REST)", FIRST=first, REST=result)
        return result

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        self.generic_visit(node)
        return _expression(node, "_tw_.negate(X)", X=node.operand) if isinstance(node.op, ast.Not) else node

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        can_delay = _can_delay(node.body, node.orelse)
        self.generic_visit(node)
        text = "_tw_.choose(TEST, lambda: A, lambda: B)"
        return _expression(node, text, TEST=node.test, A=node.body, B=node.orelse) if can_delay else node

    def visit_Compare(self, node: ast.Compare) -> Any:
        is_simple = len(node.ops) == 1 and not isinstance(
            node.ops[0], ast.In | ast.NotIn | ast.Is | ast.IsNot
        )
        can_delay = _can_delay(*node.comparators)
        self.generic_visit(node)
        if is_simple or not can_delay:
            return node
        links = ", ".join(f"({type(op).__name__!r}, lambda: X{i})" for i, op in enumerate(node.ops))
        operands = {f"X{i}": operand for i, operand in enumerate(node.comparators)}
        return _expression(node, f"_tw_.compare(LEFT, [{links}])", LEFT=node.left, **operands)
