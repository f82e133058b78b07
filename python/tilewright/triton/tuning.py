"""`autotune` and `heuristics`.

A GPU times each configuration, and an Ascend simulator reckons its time. Where there is no clock for the target, the
first that compiles is kept. Whatever a trial writes is put back, so the caller's data sees one launch.
"""

import contextlib
import ctypes
import functools
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..errors import ArgumentError, KernelError
from ..math import next_power_of_2
from ..profiler import do_bench
from ..tensors import is_torch, torch_has_gpu
from .arguments import Memory
from .dtypes import dtype
from .function import CompiledKernel, JITFunction, KernelInterface

_WARMUP_MS, _TRIAL_MS = 5, 25


class Config:
    def __init__(
        self,
        kwargs: dict[str, Any],
        num_warps: int = 4,
        num_stages: int = 3,
        num_ctas: int = 1,
        maxnreg: int | None = None,
        pre_hook: Callable[[dict[str, Any]], Any] | None = None,
        **options: Any,
    ) -> None:
        self.kwargs, self.num_warps, self.num_stages, self.num_ctas = kwargs, num_warps, num_stages, num_ctas
        self.maxnreg, self.pre_hook, self._options = maxnreg, pre_hook, options

    def all_kwargs(self) -> dict[str, Any]:
        return {"num_warps": self.num_warps, "num_stages": self.num_stages, **self._options, **self.kwargs}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Config) and (self.all_kwargs(), self.pre_hook) == (other.all_kwargs(), other.pre_hook)

    def __hash__(self) -> int:
        return hash(frozenset(self.all_kwargs()))

    def __repr__(self) -> str:
        return ", ".join(f"{name}: {value}" for name, value in self.all_kwargs().items())


class _Wrapper(KernelInterface):
    fn: Any

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "fn"), name)


class Heuristics(_Wrapper):
    def __init__(self, fn: Any, arg_names: Sequence[str], values: dict[str, Callable[[dict[str, Any]], Any]]) -> None:
        self.fn, self.arg_names, self.values = fn, arg_names, values

    def _with_values(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        kwargs = dict(kwargs)
        for name, choose in self.values.items():
            kwargs[name] = choose({**dict(zip(self.arg_names, args, strict=False)), **kwargs})
        return kwargs

    def prepare(self, args: Sequence[Any], kwargs: dict[str, Any], grid: Any) -> Any:
        return self.fn.prepare(args, self._with_values(args, kwargs), grid)

    def run(self, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        return self.fn.run(*args, grid=grid, warmup=warmup, **self._with_values(args, kwargs))


@contextlib.contextmanager
def _put_back(memories: Sequence[Any]) -> Iterator[Callable[[], None]]:
    def saver(memory: Any) -> Callable[[], Any]:
        if is_torch(memory):
            return functools.partial(memory.data.copy_, memory.detach().clone())
        if not isinstance(memory, Memory):
            raise ArgumentError("a kernel that writes a DeviceArray cannot be tuned", "Pass PyTorch's tensors.")
        old = ctypes.string_at(memory.address, memory.size * max(dtype(memory.dtype).itemsize, 1))
        return functools.partial(ctypes.memmove, memory.address, old, len(old))

    restorers = [saver(memory) for memory in memories]

    def restore() -> None:
        for restorer in restorers:
            restorer()

    try:
        yield restore
    finally:
        restore()


def _innermost(fn: Any) -> JITFunction:
    return fn if isinstance(fn, JITFunction) else _innermost(fn.fn)


class Autotuner(_Wrapper):
    def __init__(
        self,
        fn: Any,
        arg_names: Sequence[str],
        configs: Sequence[Config] | None,
        key: Any,
        reset_to_zero: Sequence[str] | None = None,
        restore_value: Sequence[str] | None = None,
        pre_hook: Callable[..., Any] | None = None,
        post_hook: Callable[..., Any] | None = None,
        prune_configs_by: dict[str, Any] | None = None,
        warmup: Any = None,
        rep: Any = None,
        use_cuda_graph: bool = False,
        do_bench: Callable[..., Any] | None = None,
        cache_results: bool = False,
        hints: Any = None,
        auto_prof_dir: Any = None,
    ) -> None:
        self.fn, self.arg_names, self.configs, self.base_fn = fn, arg_names, list(configs or ()), _innermost(fn).fn
        self.keys = list(key.values() if isinstance(key, dict) else key)
        self.reset_to_zero, self.restore_value = list(reset_to_zero or ()), list(restore_value or ())
        self.pre_hook, self.post_hook, self.do_bench = pre_hook, post_hook, do_bench
        pruning = prune_configs_by or {}
        self.early_config_prune, self.perf_model = pruning.get("early_config_prune"), pruning.get("perf_model")
        self.configs_top_k = pruning.get("top_k", 1.0)
        self.cache: dict[Any, Config] = {}
        self.nargs: dict[str, Any] = {}
        self.best_config: Config | None = None
        self.configs_timings: dict[Config, float] = {}

    def _made_up_configs(self, named: dict[str, Any]) -> list[Config]:
        """With no configurations, every constant that the launch leaves out is taken for a tile's extent."""
        decided, wrapper = set(named), self.fn
        while not isinstance(wrapper, JITFunction):
            decided, wrapper = decided | set(getattr(wrapper, "values", ())), wrapper.fn
        missing = [each.name for each in wrapper.params if each.is_constexpr and not each.has_default]
        missing = [name for name in missing if name not in decided]
        sizes = [named[name] for name in self.keys if type(named.get(name)) is int]
        largest = min(next_power_of_2(max(sizes, default=1024)), 4096)
        extents = [extent for extent in (largest // 4, largest // 16, largest, 1) if extent] if missing else [1]
        return [Config(dict.fromkeys(missing, extent)) for extent in dict.fromkeys(extents)]

    def prune_configs(self, kwargs: dict[str, Any]) -> list[Config]:
        configs = self.configs or self._made_up_configs({**self.nargs, **kwargs})
        if self.early_config_prune:
            configs = list(self.early_config_prune(configs, self.nargs, **kwargs))
        if self.perf_model:
            top, model = self.configs_top_k, self.perf_model
            configs.sort(key=lambda config: model(**self.nargs, **kwargs, **config.all_kwargs()))
            configs = configs[: max(int(top * len(self.configs)), 1) if isinstance(top, float) else top]
        if not configs:
            raise ArgumentError("no configuration is left after pruning")
        return configs

    def _enter(self, config: Config, kwargs: dict[str, Any]) -> dict[str, Any]:
        for name in kwargs.keys() & config.kwargs.keys():
            raise ArgumentError(f"`{name}` is given both by the launch and by a configuration")
        every = {**config.all_kwargs(), **kwargs}
        if config.pre_hook:
            config.pre_hook({**self.nargs, **every})
        return every

    def _time(self, compiled: CompiledKernel, values: list[Any], named: dict[str, Any]) -> float | None:
        """In milliseconds, or None if the target has no clock."""
        passed = compiled.passed(values)
        is_simulated = compiled.target.name.startswith("ascend") and not any(map(_is_on_device, values))
        if not is_simulated and not (torch_has_gpu() and any(map(_is_on_device, values))):
            return None
        with _put_back(compiled.written(values)) as restore:

            def launch() -> None:
                if self.pre_hook:
                    self.pre_hook(named)
                elif self.restore_value or self.reset_to_zero:
                    restore()
                compiled.kernel(*passed)
                if self.post_hook:
                    self.post_hook(named, exception=None)

            if is_simulated:
                return (compiled.kernel.simulate(*passed, timing_only=True) or 0) / 1e3
            if self.do_bench:
                return float(self.do_bench(launch, quantiles=(0.5, 0.2, 0.8))[0])
            return float(do_bench(launch, _WARMUP_MS, _TRIAL_MS, return_mode="median"))

    def _tune(self, args: Sequence[Any], kwargs: dict[str, Any], grid: Any) -> Config:
        configs = self.prune_configs(kwargs)
        if len(configs) == 1:
            return configs[0]
        self.configs_timings, failures = {}, []
        for config in configs:
            try:
                every = self._enter(config, kwargs)
                compiled, values = self.fn.prepare(args, every, grid)
                elapsed = self._time(compiled, values, {**self.nargs, **every})
            except KernelError as error:
                failures.append(error)
                continue
            if elapsed is None:
                return config
            self.configs_timings[config] = elapsed
        if not self.configs_timings:
            raise failures[0]
        if failures:
            warnings.warn(f"{len(failures)} configurations do not compile, such as: {failures[0]}", stacklevel=3)
        return min(self.configs_timings, key=self.configs_timings.__getitem__)

    def run(self, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        self.nargs = dict(zip(self.arg_names, args, strict=False))
        named = {**self.nargs, **kwargs}
        key = (*(named.get(name) for name in self.keys), *(x.dtype for x in named.values() if hasattr(x, "dtype")))
        if key not in self.cache:
            self.cache[key] = self._tune(args, kwargs, grid)
            for name in self.reset_to_zero if len(self.configs) > 1 else ():
                named[name][...] = 0
            if os.environ.get("TRITON_PRINT_AUTOTUNING") == "1":
                print(f"the best configuration of {self.base_fn.__name__} for {key} is {self.cache[key]}")
        self.best_config = self.cache[key]
        every = self._enter(self.best_config, kwargs)
        self.nargs = {}
        return self.fn.run(*args, grid=grid, warmup=warmup, **every)


def _is_on_device(value: Any) -> bool:
    return is_torch(value) and value.device.type != "cpu"


def autotune(configs: Sequence[Config] | None, key: Any, prune_configs_by: Any = None, **options: Any) -> Any:
    return lambda fn: Autotuner(fn, fn.arg_names, configs, key, prune_configs_by=prune_configs_by, **options)


def heuristics(values: dict[str, Callable[[dict[str, Any]], Any]]) -> Any:
    return lambda fn: Heuristics(fn, fn.arg_names, values)
