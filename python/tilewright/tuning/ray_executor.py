"""Trials on a Ray cluster."""

import weakref
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any

from ..errors import ArgumentError, SetupError
from .memory import Snapshot

# Four tasks share a GPU: they build at once, and take turns to run.
_NEEDS: dict[str | None, dict[str, Any]] = {None: {}, "cuda": {"num_gpus": 0.25}, "npu": {"resources": {"NPU": 1}}}


class RayExecutor(Executor):
    """Uses the cluster that `ray.init` has started or joined. Each node needs Tilewright.

    With `device`, trials run on the cluster's "cuda" or "npu" devices, wherever the caller's tensors are. The other
    keywords are the options of a Ray task, such as `accelerator_type`.
    """

    def __init__(self, device: str | None = None, **options: Any) -> None:
        try:
            import ray
        except ImportError:
            raise SetupError("Ray is not installed", "Install it: pip install 'tilewright[ray]'.") from None
        if device not in _NEEDS:
            raise ArgumentError(f'`device` cannot be "{device}"', 'Choose "cuda" or "npu".')
        if not ray.is_initialized():
            raise SetupError("Ray has no cluster", "Call `ray.init` first.")
        resource = {"cuda": "GPU", "npu": "NPU"}.get(device or "", "CPU")
        if not ray.cluster_resources().get(resource) and not options:
            raise SetupError(f"the Ray cluster has no {resource}", "If it scales up on demand, give `num_gpus`.")

        def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs)

        self.device, self._ray = device, ray
        self._max_workers = int(ray.cluster_resources().get("CPU", 1))
        # Ray would otherwise end a GPU's worker, and so its sandbox, after each task.
        self._task = ray.remote(**{"max_calls": 0, **_NEEDS[device], **options})(call)
        self._stored: weakref.WeakKeyDictionary[Snapshot, Any] = weakref.WeakKeyDictionary()

    def _shared(self, argument: Any) -> Any:
        """Inputs are sent to each node once."""
        if not isinstance(argument, Snapshot):
            return argument
        if argument not in self._stored:
            self._stored[argument] = self._ray.put(argument)
        return self._stored[argument]

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = self._task.remote(fn, *map(self._shared, args), **kwargs).future()
        return future
