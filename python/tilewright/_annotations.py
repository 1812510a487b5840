"""Reads annotations alike on every Python. From 3.14 they are lazy, and may hold unknown names."""

import inspect
import sys
from collections.abc import Callable, Mapping
from typing import Any

if sys.version_info >= (3, 14):
    from annotationlib import Format, get_annotations

    def signature_of(function: Callable[..., Any]) -> inspect.Signature:
        return inspect.signature(function, follow_wrapped=False, annotation_format=Format.FORWARDREF)

    def own_annotations(kind: type) -> Mapping[str, Any]:
        return get_annotations(kind, format=Format.FORWARDREF)

else:

    def signature_of(function: Callable[..., Any]) -> inspect.Signature:
        return inspect.signature(function, follow_wrapped=False)

    def own_annotations(kind: type) -> Mapping[str, Any]:
        return inspect.get_annotations(kind)
