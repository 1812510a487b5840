"""Picks the fastest of several configurations of a kernel, and remembers the choice."""

import statistics
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

from tilewright._errors import CompileError
from tilewright.language._core import cache as _cache
from tilewright.language._jit.arguments import Annotation, Dynamic, TensorKind, freeze, parts_of
from tilewright.language._jit.kernel import Grid, KernelFunction, Launch, Simulation, any_array
from tilewright.runtime import _modes
from tilewright.runtime._arrays import gpu_array, is_array
from tilewright.runtime._gpu import _torch

_T = TypeVar("_T")
Config = Mapping[str, Any]

_ROUNDS = 7
_FLUSHED_BYTES = 128 << 20  # More than any L2 cache holds.


class TunedKernel:
    """What `@tw.autotune` gives. It is launched and simulated as its kernel is, without the tuned values.

    Attributes:
        kernel: The kernel itself.
        best_config: The configuration of the latest launch.
    """

    __module__ = "tilewright"
    _is_opaque = True

    def __init__(self, kernel: KernelFunction, configs: Sequence[Config], key: Sequence[str] | None) -> None:
        """Private."""
        if not isinstance(kernel, KernelFunction):
            raise TypeError("@tw.autotune goes above @tw.kernel")
        for name in set(key or ()) - kernel._annotations.keys():
            raise ValueError(f"the key names '{name}', but {kernel!r} has no such parameter")
        self.kernel, self._configs, self._key = kernel, configs, key
        self.best_config: Config | None = None
        self._chosen: dict[Hashable, Config] = {}

    def __getitem__(self, grid: Grid) -> Callable[..., Any]:
        if _modes.entered and (other := _modes.stand_in(self._launch_where_it_lies, grid)):
            return other
        return partial(self._launch, grid)

    @property
    def simulate(self) -> Simulation:
        """Simulates the first configuration that compiles."""
        return Simulation(self._simulate, {})

    def _simulate(self, grid: Grid, options: Config, args: Any, keywords: Config) -> Any:
        self._refuse_tuned(dict(zip(self.kernel._annotations, args, strict=False), **keywords))
        errors = []
        for self.best_config in self._configs:  # noqa: B020
            try:
                return self.kernel._simulate(grid, options, args, {**keywords, **self.best_config})
            except CompileError as error:
                errors.append(error)
        raise errors[0]

    def _launch_where_it_lies(self, grid: Grid, /, *args: Any, **keywords: Any) -> Any:
        self._refuse_tuned(dict(zip(self.kernel._annotations, args, strict=False), **keywords))
        if self.kernel._launch(args, {**keywords, **self._configs[0]}, any_array).is_on_gpu():
            return self._launch(grid, *args, **keywords)
        return self._simulate(grid, {}, args, keywords)

    def _refuse_tuned(self, named: Config) -> None:
        for name in {name for config in self._configs for name in config} & named.keys():
            raise TypeError(f"'{name}' is tuned, so it cannot be passed; launch the .kernel to set it")

    def _launch(self, grid: Grid, *args: Any, **keywords: Any) -> None:
        named = (*zip(self.kernel._annotations, args, strict=False), *keywords.items())
        problem = tuple([self._feature(name, value) for name, value in named])
        config = self._chosen.get(problem)
        if config is None:
            config = self._chosen[problem] = self._choose(grid, args, keywords, dict(named))
        self.best_config = config
        self.kernel._dispatch(grid, *args, **keywords, **config)

    def _feature(self, name: str, value: Any) -> Hashable:
        """What of one argument the choice depends on."""
        annotation = self.kernel._annotations.get(name, ...)
        if annotation is ...:
            return name, freeze(value)
        return self._run_time_feature(value, annotation, self._key is not None and name in self._key)

    def _run_time_feature(self, value: Any, annotation: Annotation, is_key: bool) -> Hashable:
        if annotation is ...:
            return freeze(value)
        if isinstance(value, int | float):
            return value if is_key else None
        if is_array(value):
            by_shape = is_key or (self._key is None and not isinstance(annotation, Dynamic))
            return value.dtype, tuple(value.shape) if by_shape else len(value.shape)
        if (parts := parts_of(value, annotation)) is None:
            return freeze(value)
        return tuple(self._run_time_feature(part, mark, is_key) for _, part, mark in parts)

    def _choose(self, grid: Grid, args: Any, keywords: Config, named: Config) -> Config:
        torch = _torch()
        self._refuse_tuned(named)
        launches = [self.kernel._launch(args, {**keywords, **config}, gpu_array) for config in self._configs]
        device, target = launches[0].device(), launches[0].gpu_target()
        keys = [_attempt(lambda one=one: one.trace(target)[0].key) for one in launches]  # type: ignore[misc]
        # The IR reflects constants and dtypes, so only shapes and numbers remain.
        sizes = [
            tuple(one.value.shape) if isinstance(one.kind, TensorKind) else self._key and one.value
            for one in launches[0].binding.inputs
            if (self._key is None and not one.is_dynamic)
            or one.name.partition(".")[0].partition("[")[0] in (self._key or ())
        ]
        key = _cache.key_of(
            [k if isinstance(k, str) else None for k in keys], sizes, torch.cuda.get_device_name(device)
        )
        # An entry is the hash of the key and the choice, so a damaged one matches no choice.
        entries = [_cache.key_of(key, index).encode() for index in range(len(launches))]
        if (saved := _cache.read(f"{key}.choice")) in entries:
            return self._configs[entries.index(saved)]
        if torch.cuda.is_current_stream_capturing():
            raise RuntimeError(
                f"{self.kernel.__name__} cannot be tuned while a graph is captured; launch it once before"
            )
        with torch.cuda.device(device):
            best = _fastest(launches, grid, target)
        _cache.write(f"{key}.choice", entries[best])
        return self._configs[best]


def _attempt(step: Callable[[], _T]) -> _T | Exception:
    try:
        return step()
    except (CompileError, RuntimeError) as error:
        return error


def _fastest(launches: Sequence[Launch], grid: Grid, target: str) -> int:
    """The index of the fastest launch, of those that compile and fit the card."""
    torch = _torch()
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning), ThreadPoolExecutor() as pool:
        list(pool.map(lambda one: _attempt(lambda: one.variant(target).assembled()), launches))
        outcomes = [
            _attempt(lambda one=one: one.variant(target).assembled().bind(one.grid(grid), *one.inputs))  # type: ignore[misc]
            for one in launches
        ]
    calls = {index: call for index, call in enumerate(outcomes) if not isinstance(call, Exception)}
    if not calls:
        raise outcomes[0]
    flush = torch.empty(_FLUSHED_BYTES, dtype=torch.uint8, device="cuda")
    events: dict[int, list[Any]] = {index: [] for index in calls}
    arrays = [gpu_array(x) for x in launches[0].inputs if is_array(x)]
    with _preserved([array.data for array in arrays if not array.is_read_only]) as restore:
        for _ in range(_ROUNDS):
            for index, call in calls.items():
                start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
                restore()
                flush.zero_()
                start.record()
                call()
                end.record()
                events[index].append((start, end))
    torch.cuda.synchronize()
    return min(events, key=lambda index: statistics.median(a.elapsed_time(b) for a, b in events[index]))


@contextmanager
def _preserved(tensors: Sequence[Any]) -> Iterator[Callable[[], None]]:
    """Gives a function that puts the tensors' contents back, and calls it at the end."""
    torch = _torch()
    # Through their bytes, so that views which overlap themselves work and autograd sees no change.
    spans = []
    for tensor in (tensor for tensor in tensors if tensor.numel()):
        count = 1 + sum(
            (size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
        )
        start, size = tensor.storage_offset() * tensor.element_size(), count * tensor.element_size()
        empty = torch.empty(0, dtype=torch.uint8, device=tensor.device)
        spans.append(empty.set_(tensor.untyped_storage(), start, (size,)))
    copies = [span.clone() for span in spans]

    def restore() -> None:
        for span, copy in zip(spans, copies, strict=True):
            span.copy_(copy)

    try:
        yield restore
    finally:
        restore()


def autotune(
    configs: Iterable[Config], *, key: Sequence[str] | None = None
) -> Callable[[KernelFunction], TunedKernel]:
    """Times a kernel in each configuration at the first launch of a problem, and uses the fastest.

    Tensors are put back after each trial, so kernels that work in place are safe. Configurations that do not
    compile are skipped. Choices are kept in the cache on disk.

    Args:
        configs: Values of compile-time parameters and options, each as `{"BLOCK": 64, "num_warps": 8}`.
        key: The parameters whose values, or for tensors shapes, make a problem new. By default the shapes
            of all tensors that are not `tw.dynamic`. Dtypes and compile-time arguments always count.
    """
    choices = list(configs)
    if not choices or not all(isinstance(config, Mapping) for config in choices):
        raise TypeError('autotune takes a list of dictionaries, such as [{"BLOCK": 64}, {"BLOCK": 128}]')
    return partial(
        TunedKernel, configs=[dict(c) for c in choices], key=[key] if isinstance(key, str) else key
    )
