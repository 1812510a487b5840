"""Compiles what Triton's front end made of a kernel."""

from collections.abc import Mapping, Sequence
from typing import Any

from tilewright.compiler._compile import lower, pipeline_options
from tilewright.compiler._source import checked_source
from tilewright.language._core import cache
from tilewright.runtime import Kernel


def compile_kernel(
    ir: Mapping[str, str], options: Mapping[str, Any], nan_padded: Sequence[int], target: str
) -> Kernel:
    """Returns our compilation of a kernel, not yet assembled. Raises CompileError for a refusal."""
    source = checked_source("<ttgir>", ir["ttgir"].encode())
    name = cache.key_of(source.text, list(nan_padded), options.get("launch_pdl"), target) + ".kernel"
    try:
        return Kernel._from_bytes(cache.read(name) or b"")
    except ValueError:
        ptx, info = lower(source, pipeline_options(target, None), {source.name: source.text})
    descriptors = [entry for entry in info["arguments"] if entry["type"] == "descriptor"]
    for index in nan_padded:
        descriptors[index]["nan"] = True
    kernel = Kernel(ptx, {**info, "dependent_launch": bool(options.get("launch_pdl"))})
    cache.write(name, kernel._to_bytes(is_whole=False))
    return kernel
