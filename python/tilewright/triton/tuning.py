"""`heuristics`, and `autotune` on the search in `tuning`."""

import functools
import os
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from ..errors import ArgumentError
from ..math import next_power_of_2
from ..shortcuts import Guard, Indexed, Plan, Shortcuts
from ..tensors import rehearsal
from ..tuning import Candidate, Search, Settings, Tuning
from .arguments import specialise
from .device import target_for
from .function import JITFunction, KernelInterface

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
        named, kwargs = dict(zip(self.arg_names, args, strict=False)) | kwargs, dict(kwargs)
        for name, choose in self.values.items():
            named[name] = kwargs[name] = choose(named)
        return kwargs

    def prepare(self, args: Sequence[Any], kwargs: dict[str, Any], grid: Any) -> Any:
        return self.fn.prepare(args, self._with_values(args, kwargs), grid)

    def run(self, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        kwargs = self._with_values(args, kwargs)
        return self.fn.warmup(*args, grid=grid, **kwargs) if warmup else self.fn[grid](*args, **kwargs)


def _innermost(fn: Any) -> JITFunction:
    return fn if isinstance(fn, JITFunction) else _innermost(fn.fn)


class Autotuner(Indexed, _Wrapper):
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
        **settings: Any,
    ) -> None:
        self.fn, self.arg_names, self.configs, self.base_fn = fn, arg_names, list(configs or ()), _innermost(fn).fn
        self.keys = list(key.values() if isinstance(key, dict) else key)
        self.reset_to_zero, self.restore_value = list(reset_to_zero or ()), list(restore_value or ())
        self.pre_hook, self.post_hook = pre_hook, post_hook
        self.settings = Settings(warmup=warmup or _WARMUP_MS, rep=rep or _TRIAL_MS, **settings)
        pruning = prune_configs_by or {}
        self.early_config_prune, self.perf_model = pruning.get("early_config_prune"), pruning.get("perf_model")
        self.configs_top_k = pruning.get("top_k", 1.0)
        self.cache: dict[Any, Config] = {}
        self.nargs: dict[str, Any] = {}
        self.best_config: Config | None = None
        self.configs_timings: dict[Config, float] = {}
        self.tuning: Tuning | None = None  # of the last search
        run_time = [name for name in _innermost(fn).run_time if name not in self.keys]
        self._choices = Shortcuts(arg_names, run_time)  # each gives a key of the cache
        self._shortcuts = Shortcuts(arg_names, run_time, reaches_storage=True)
        self._table = self._shortcuts.table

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

    def _enter(self, config: Config, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The keywords of the launch."""
        every = config.all_kwargs()
        if kwargs:
            for name in kwargs.keys() & config.kwargs.keys():
                raise ArgumentError(f"`{name}` is given both by the launch and by a configuration")
            every.update(kwargs)
        if config.pre_hook:
            config.pre_hook({**dict(zip(self.arg_names, args, strict=False)), **every})
        return every

    def _tune(self, args: Sequence[Any], kwargs: dict[str, Any], grid: Any) -> tuple[Config, bool]:
        """The best configuration, and whether that choice is to last."""
        nargs = self.nargs = dict(zip(self.arg_names, args, strict=False))
        try:
            configs = self.prune_configs(kwargs)
        finally:
            self.nargs = {}
        if len(configs) == 1:
            return configs[0], True

        def ready(config: Config) -> None:
            named = nargs | self._enter(config, args, kwargs)
            if self.pre_hook:
                self.pre_hook(named)

        def prepare(config: Config) -> Candidate:
            compiled, values = self.fn.prepare(args, self._enter(config, args, kwargs), grid)
            return Candidate(compiled.kernel, compiled.passed(values), functools.partial(ready, config))

        hooked: list[Any] = []
        if self.pre_hook or any(config.pre_hook for config in configs):
            named = nargs | kwargs
            specialise([named[name] for name in _innermost(self).run_time if name in named], hooked)
        search = Search(self.base_fn.__name__, self.settings, hooked=hooked)
        tuning = self.tuning = search.run(configs, prepare)
        self.configs_timings = {
            t.config: t.latency for t in tuning.trials if t.outcome == "ok" and t.latency is not None
        }
        invalid = [trial for trial in tuning.trials if trial.outcome == "invalid"]
        if invalid and tuning.clock != "none":
            warnings.warn(f"{len(invalid)} configurations do not compile, such as: {invalid[0].detail}", stacklevel=4)
        return tuning.best.config, search.is_final

    def _key_of(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        key = self._choices.take(args, kwargs)
        if key is NotImplemented:
            named = dict(zip(self.arg_names, args, strict=False)) | kwargs
            tensors = [x for x in named.values() if hasattr(x, "dtype")]
            place = target_for(), str(getattr(next(iter(tensors), None), "device", ""))
            key = (*(named.get(name) for name in self.keys), *(x.dtype for x in tensors), place)
            self._choices.learn(args, kwargs, lambda: Plan(value=key))
        return key

    def _choose(self, key: Any, args: tuple[Any, ...], kwargs: dict[str, Any], grid: Any) -> Config:
        config = self.cache.get(key)
        if config is None:
            config, is_final = self._tune(args, kwargs, grid)
            for name in self.reset_to_zero if len(self.configs) > 1 else ():
                (dict(zip(self.arg_names, args, strict=False)) | kwargs)[name][...] = 0
            if is_final:
                self.cache[key] = config
            if is_final and os.environ.get("TRITON_PRINT_AUTOTUNING") == "1":
                clock = " in simulated time" if self.tuning and self.tuning.clock == "simulated" else ""
                print(f"the best configuration of {self.base_fn.__name__} for {key[:-1]}{clock} is {config}")
        self.best_config = config
        return config

    def _general(self, args: tuple[Any, ...], kwargs: dict[str, Any], grid: Any) -> Any:
        if rehearsal.outputs_of:
            return None
        key = self._key_of(args, kwargs)
        config = self._choose(key, args, kwargs, grid)
        every = self._enter(config, args, kwargs)
        if config.pre_hook or type(self.fn) is not JITFunction:
            return self.fn[grid](*args, **every)
        # The first of these is there for its effect.
        guards: list[Guard] = [(functools.partial(setattr, self, "best_config", config), None)]
        guards.append((functools.partial(self.cache.get, key), config))
        return self.fn.launch_and_learn(self._shortcuts, args, kwargs, grid, config.all_kwargs(), guards)

    def run(self, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
        if not warmup:
            return Indexed.__getitem__(self, grid)(*args, **kwargs)
        config = self._choose(self._key_of(args, kwargs), args, kwargs, grid)
        return self.fn.warmup(*args, grid=grid, **self._enter(config, args, kwargs))


def autotune(configs: Sequence[Config] | None, key: Any, prune_configs_by: Any = None, **options: Any) -> Any:
    return lambda fn: Autotuner(fn, fn.arg_names, configs, key, prune_configs_by=prune_configs_by, **options)


def heuristics(values: dict[str, Callable[[dict[str, Any]], Any]]) -> Any:
    return lambda fn: Heuristics(fn, fn.arg_names, values)
