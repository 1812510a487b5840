"""What the generated builders import: the bindings' module of this name, and one function of `ir`."""

import functools
from typing import Any

from tilewright import _mlir

# Two dialects that include the same enum both register its builder.
register_attribute_builder = functools.partial(_mlir.ir.register_attribute_builder, replace=True)


def __getattr__(name: str) -> Any:
    return getattr(_mlir.load("dialects._ods_common"), name)
