"""Finds a function's source, and compiles its rewritten form."""

import ast
import copy
import dis
import functools
import itertools
import linecache
import warnings
from collections.abc import Iterator
from types import CodeType
from typing import Any

from tilewright.language._control.rewrite import Rewriter
from tilewright.language._core.trace import KernelError

_Definition = ast.FunctionDef | ast.Lambda


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """The code itself, and that of all functions defined in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


@functools.lru_cache(maxsize=64)
def _parse(text: str) -> tuple[list[_Definition], list[CodeType]]:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
            code = compile(tree, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    except (SyntaxError, ValueError):
        return [], []
    return [n for n in ast.walk(tree) if isinstance(n, ast.FunctionDef | ast.Lambda)], list(nested_code(code))


def _outline(code: CodeType) -> list[Any]:
    """What an edit would change, but not how the file was compiled."""
    kept = dis.hasconst + dis.hasname + dis.haslocal + dis.hasfree + dis.hascompare
    kept += [number for name, number in dis.opmap.items() if name in ("BINARY_OP", "LOAD_SMALL_INT")]
    instructions = (i for part in nested_code(code) for i in dis.get_instructions(part) if i.opcode in kept)
    return [repr(i.argval) for i in instructions if not isinstance(i.argval, CodeType)]


def _find(code: CodeType, scope: dict[str, Any]) -> _Definition | None:
    """The definition that `code` came from. None if there is no source, or if it has been edited since."""
    for _ in range(2):
        definitions, compiled = _parse("".join(linecache.getlines(code.co_filename, scope)))
        twins = [c for c in compiled if (c.co_name, c.co_firstlineno) == (code.co_name, code.co_firstlineno)]
        has_asserts = any(
            "@pytest_ar" in part.co_names for part in nested_code(code)
        )  # pytest rewrites them.
        if any(twin == code or has_asserts or _outline(twin) == _outline(code) for twin in twins):
            return _definition(code, definitions)
        linecache.checkcache(code.co_filename)  # The module may have been reloaded.
    return None


def _definition(code: CodeType, definitions: list[_Definition]) -> _Definition | None:
    def first_line(node: _Definition) -> int:
        return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))

    found = [
        node
        for node in definitions
        if first_line(node) == code.co_firstlineno and getattr(node, "name", "<lambda>") == code.co_name
    ]
    if len(found) > 1:  # Of several lambdas on a line, it is the innermost whose body holds the code.
        spans = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if c is not None and (c, d) != (0, 0)]
        found = [node for node in found if spans and all(_holds(node.body, *span) for span in spans)]
    return found[-1] if found else None


def _holds(node: Any, start: Any, end: Any) -> bool:
    return bool((node.lineno, node.col_offset) <= start and end <= (node.end_lineno, node.end_col_offset))


def rewritten(code: CodeType, scope: dict[str, Any]) -> CodeType | None:
    """The rewritten form of a function's code. It has the same free variables, and `_tw_`."""
    definition = _find(code, scope)
    if definition is None:
        return None
    node = copy.deepcopy(definition)
    # Defaults and decorators have been evaluated already, and their lambdas must not be mistaken for it.
    node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)
    for argument in ast.walk(node.args):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    if isinstance(node, ast.FunctionDef):
        node.decorator_list, node.returns, node.type_params, node.name = [], None, [], "_tw_function"
    node = Rewriter().visit(node)
    # A method goes into a class of its own class's name, so that private names are mangled alike.
    scopes = code.co_qualname.split(".")
    classes = [name for name, inner in itertools.pairwise(scopes) if "<locals>" not in (name, inner)]
    owner = next((name for name in reversed(classes) if name.isidentifier()), "_tw_class")
    free = ", ".join(["_tw_", *(name for name in code.co_freevars if name != "__class__")])
    shadow = "" if owner in code.co_freevars else f"global {owner}"
    module: Any = ast.parse(f"def _tw_outer({free}):\n    {shadow}\n    class {owner}:\n        pass")
    module.body[0].body[-1].body = [node if isinstance(node, ast.stmt) else ast.Expr(node)]
    try:
        with warnings.catch_warnings(action="ignore"):
            compiled = compile(ast.fix_missing_locations(module), code.co_filename, "exec", dont_inherit=True)
    except SyntaxError as error:
        if "nested blocks" not in error.msg:
            raise
        raise KernelError(
            f"the loops of {code.co_name} nest too deep for one function at line {error.lineno}; "
            "move the inner ones into a helper"
        ) from None
    result = next(part for part in nested_code(compiled) if part.co_name in ("_tw_function", "<lambda>"))
    return _renamed(result, result.co_qualname, code.co_qualname).replace(co_name=code.co_name)


def _renamed(code: CodeType, old: str, new: str) -> CodeType:
    """Gives a function, and those in it, the qualified names that Python's own messages show."""
    constants = [_renamed(c, old, new) if isinstance(c, CodeType) else c for c in code.co_consts]
    return code.replace(co_consts=tuple(constants), co_qualname=code.co_qualname.replace(old, new, 1))
