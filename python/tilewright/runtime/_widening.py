"""Finds and avoids a fault of ptxas in widening fp8 to float16, which Hopper's `mma.sync` on fp8 does too.

If the source is the upper half of a register that holds a constant there and something else later, ptxas puts
a wrong constant into the instruction. Releases 12.8 to 13.4 do.
"""

import re

_GUARD = r"(?P<guard>@!?[%\w$]+\s+)?"
_CAST = re.compile(_GUARD + r"(?P<head>\bcvt\.[\w.]*f16x2\.e[45]m[23]x2\s[^,;]*,)(?P<source>[^;]*);")
_PRODUCT = re.compile(
    _GUARD
    + r"(?P<head>\bmma\.[\w.:]*\.e[45]m[23]\b\S*\s*\{[^}]*\}\s*,)(?P<source>[^}]*\}[^}]*\})(?P<rest>[^;]*);"
)
_OF_CONSTANT = re.compile(r"\.E[45]M[23]\.UNPACK_B R\d+, (?!U?R|c\[)")
_OPERAND = re.compile(r"[^\s{},]+")
# No lane lies both below and above another, but ptxas does not know that.
_ZERO = (
    ".reg .b32 tw$zero, tw$above; mov.u32 tw$zero, %lanemask_lt; mov.u32 tw$above, %lanemask_gt; "
    "and.b32 tw$zero, tw$zero, tw$above;"
)


def occurs_in(ptx: str) -> bool:
    return (".e4m3" in ptx or ".e5m2" in ptx) and bool(_CAST.search(ptx) or _PRODUCT.search(ptx))


def takes_constant(sass: str) -> bool:
    """Whether an instruction widens a constant other than 0, which may be the wrong one."""
    return _OF_CONSTANT.search(sass) is not None


def hide_sources(ptx: str) -> str:
    """Keeps ptxas from knowing any value that is widened. Every line keeps its number."""

    def cast(found: re.Match[str]) -> str:
        hide = (
            f".reg .b16 tw$pair; cvt.u16.u32 tw$pair, tw$zero; xor.b16 tw$pair, tw$pair, {found['source']};"
        )
        return f"{{ {_ZERO} {hide} {found['guard'] or ''}{found['head']} tw$pair; }}"

    def product(found: re.Match[str]) -> str:
        copies: list[str] = []

        def hidden(word: re.Match[str]) -> str:
            name = f"tw$word{len(copies)}"
            copies.append(f".reg .b32 {name}; xor.b32 {name}, tw$zero, {word[0]};")
            return name

        instruction = (found["guard"] or "") + found["head"] + _OPERAND.sub(hidden, found["source"])
        return f"{{ {_ZERO} {' '.join(copies)} {instruction}{found['rest']}; }}"

    return _PRODUCT.sub(product, _CAST.sub(cast, ptx))
