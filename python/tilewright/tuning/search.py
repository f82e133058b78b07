"""A search captures every configuration, looks each up on disk, and has the rest built and measured. Results are judged
in the order of the configurations, so the winner does not depend on the executor."""

import collections
import contextlib
import functools
import hashlib
import os
import sys
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

from .. import _core
from ..errors import PACKAGE, ArgumentError, LaunchError, SetupError
from ..kernel import JITKernel
from ..profiler import HostTimeWarning, SimulatedTimeWarning, TensorSupplyType
from ..tensors import default_model, is_capturing, rehearsal
from .judge import Groups, Reference, largest
from .memory import Device, Snapshot, Span, View, describe, device_of, memory_of, spans_of
from .results import Clock, Record, Trial, Tuning
from .trial import Job, Measurement, identify, run_trial

_MOST_SENT_BYTES = 4 << 30
_READS_ANYWHERE, _WRITES_ANYWHERE = 1, 2  # tw_reach
_TIMEOUTS = {"device": 30, "simulated": 600, "none": 600}


@dataclass(kw_only=True)
class Settings:
    warmup: float = 25  # milliseconds, as is the next
    rep: float = 100
    timeout: float | None = None  # seconds for each candidate, once it is built
    rtol: float = 1e-2
    atol: float = 1e-2
    skip_check: bool = False
    supply_type: TensorSupplyType = TensorSupplyType.Auto
    executor: Executor | None = None
    isolated: bool = True
    progress: bool | None = None  # by default, if stderr is a terminal


class Candidate(NamedTuple):
    kernel: JITKernel
    inputs: Sequence[Any] | None  # None to have them made up
    hook: Callable[[], Any] | None = None  # readies the inputs for a launch


class _Entry:
    """A distinct kernel and arguments, and the configurations that come to it."""

    def __init__(self, candidate: Candidate, key: str) -> None:
        self.candidate, self.key = candidate, key
        self.trials: list[Trial] = []
        self.record = Record.read(key)
        self.is_resumed = False
        self.error: Exception | None = None


def _reach_of(candidate: Candidate) -> int:
    """A Triton kernel takes the whole address space as an argument."""
    written = candidate.kernel.written_inputs()
    reaches = [
        _WRITES_ANYWHERE if i in written else _READS_ANYWHERE
        for i, view in enumerate(map(describe, candidate.inputs or ()))
        if isinstance(view, View) and view.is_anywhere
    ]
    return max([candidate.kernel.reach, *reaches])


def _warn(message: str, category: type[Warning] = UserWarning) -> None:
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(PACKAGE):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)


@functools.cache
def _timing_model() -> str:
    with open(_core.__file__, "rb") as file:
        return hashlib.file_digest(file, "sha1").hexdigest()


@contextlib.contextmanager
def _progress(title: str, total: int, is_wanted: bool | None) -> Iterator[Callable[[str], None]]:
    if not (sys.stderr.isatty() or "ipykernel" in sys.modules if is_wanted is None else is_wanted):
        yield lambda _: None
        return
    from rich import progress
    from rich.console import Console

    names, notes = (progress.TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[note]}"))
    columns = names, progress.BarColumn(20), progress.MofNCompleteColumn(), progress.TimeRemainingColumn(), notes
    with progress.Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task(title, total=total, note="")
        yield lambda note: bar.update(task, advance=1, note=note)


class Search:
    def __init__(
        self, name: str, settings: Settings, reference: Reference | None = None, hooked: Sequence[Any] = ()
    ) -> None:
        """`hooked` holds the tensors that preparing a candidate, or its hook, may change."""
        self.name, self.settings = name, settings
        self.reference = None if settings.skip_check else reference
        self.is_final = True  # false if the choice is only a stopgap
        self._id = uuid.uuid4().hex
        self._hooked = [describe(tensor) for tensor in hooked]
        self._made_up: dict[str, Sequence[Any]] = {}
        self._snapshots: dict[tuple[Span, ...], Snapshot] = {}
        self._expected: dict[tuple[int, ...], list[Any]] = {}
        self._verdicts: dict[tuple[Any, str], tuple[str | None, str | None]] = {}  # a fault, and a group
        self._groups = Groups(settings.rtol)
        self._is_isolated = settings.isolated
        self._is_stale = False  # whether a candidate that was run again contradicted its record

    def run(self, configs: Sequence[Any], prepare: Callable[[Any], Candidate]) -> Tuning:
        trials = [Trial(config) for config in configs]
        if rehearsal.outputs_of or is_capturing():
            if not rehearsal.outputs_of:
                _warn(f"`{self.name}` is not tuned while a graph is captured: call it once beforehand")
            self.is_final = False
            return self._untuned(trials, self._prepared(trials, prepare))
        with self._preserving_hooked():
            prepared = self._prepared(trials, prepare)
            first = next(prepared, None)
            if first is None:
                raise self._failure(trials)
            self._choose_clock(first[1])
            if self.clock != "none" and self._is_isolated and _reach_of(first[1]) == _WRITES_ANYWHERE:
                _warn(
                    f"`{self.name}` is not tuned, as writes through loaded addresses cannot be undone; see `isolated`"
                )
                return self._untuned(trials, iter([first]))
            if self.clock == "none":
                return self._first_right(trials, first, prepared)
            entries = self._entries([first, *prepared])
        self._measure_all(entries)
        # The reference and the data are not in a record's key, and may have been put right since.
        if self._is_stale or not any(entry.record and entry.record.outcome == "ok" for entry in entries):
            for entry in entries:
                entry.record, entry.is_resumed = None if entry.is_resumed else entry.record, False
            self._measure_all(entries)
        self._conclude(entries)
        return self._result(trials)

    # Candidates

    def _prepared(self, trials: list[Trial], prepare: Callable[[Any], Candidate]) -> Iterator[tuple[Trial, Candidate]]:
        for trial in trials:
            try:
                candidate = prepare(trial.config)
                if candidate.inputs is not None:
                    candidate = candidate._replace(inputs=candidate.kernel.adapt(tuple(candidate.inputs), {}))
            except SetupError:
                raise
            except Exception as error:
                trial.outcome, trial.error, trial.detail = "invalid", error, getattr(error, "cause", str(error))
            else:
                yield trial, candidate

    def _preserving_hooked(self) -> contextlib.AbstractContextManager[Any]:
        return memory_of(device_of(self._hooked)).preserving(spans_of(self._hooked))

    def inputs_of(self, candidate: Candidate) -> Sequence[Any]:
        if candidate.inputs is not None:
            return candidate.inputs
        types = repr([(type, getattr(type, "strides", None)) for _, type in candidate.kernel.inputs])
        if types not in self._made_up:
            self._made_up[types] = candidate.kernel.get_profiler(self.settings.supply_type)._get_inputs()
        return self._made_up[types]

    def _choose_clock(self, candidate: Candidate) -> None:
        target, executor = candidate.kernel.target, self.settings.executor
        models = candidate.inputs if candidate.inputs is not None else [default_model(target.name)]
        self._home = device_of(describe(model) for model in models if model is not None)
        remote = getattr(executor, "device", None)
        self.device = Device(remote) if remote else self._home
        found = executor.submit(identify, self.device).result() if executor and remote else identify(self.device)
        is_on_host = self.device.kind == "host"
        self.clock: Clock = "device" if not is_on_host else "simulated" if "ascend" in target.name else "none"
        self.place = found[0] or (f"the simulated {target.name}" if self.clock == "simulated" else "the host")
        self._gpus = found[1]
        self._timeout = self.settings.timeout or _TIMEOUTS[self.clock]

    def _key(self, candidate: Candidate) -> str:
        kernel, settings = candidate.kernel, self.settings
        arguments = [describe(each) for each in candidate.inputs or ()]
        layouts = [((x.address or 0) % 16, *x[1:4]) if isinstance(x, View) else x for x in arguments]
        parts = [
            (self.clock, self.place, _timing_model() if self.clock == "simulated" else None),
            (
                kernel.get_ir(),
                kernel.get_kernel_source(),
                sorted(map(str, kernel.pass_configs.items())),
                kernel.out_idx,
            ),
            settings.supply_type.name if candidate.inputs is None else layouts,
            (settings.skip_check, settings.rtol, settings.atol, self.reference and self.reference.identity),
        ]
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def _entries(self, prepared: list[tuple[Trial, Candidate]]) -> list[_Entry]:
        entries: dict[str, _Entry] = {}
        for trial, candidate in prepared:
            key = self._key(candidate)
            entry = entries[key] = entries.get(key) or _Entry(candidate, key)
            entry.trials.append(trial)
            if entry.record and entry.record.outcome == "hung" and entry.record.timeout < self._timeout:
                entry.record = None
            entry.is_resumed = entry.record is not None
        return list(entries.values())

    # Measuring

    def _job(self, candidate: Candidate) -> Job:
        kernel, settings, inputs = candidate.kernel, self.settings, self.inputs_of(candidate)
        arguments = [describe(each) for each in inputs]
        for i, shape, strides in kernel.describe_outputs(inputs):
            arguments.insert(i, View(None, str(kernel.params[i].dtype), shape, strides))
        given = [i for i, each in enumerate(arguments) if not isinstance(each, View) or each.address is not None]
        updated = [given[i] for i in kernel.written_inputs() if not arguments[given[i]].is_anywhere]
        compared = (kernel.out_idx or updated) if self.reference else [*kernel.out_idx, *updated]
        known = frozenset(digest for context, digest in self._verdicts if context == self._context(candidate))
        return Job(
            *(self._id, kernel.saved(), kernel.pass_configs, self.device, self._gpus, arguments),
            *([] if settings.skip_check else compared, known, settings.warmup, settings.rep, self._timeout),
        )

    def _context(self, candidate: Candidate) -> tuple[int, ...]:
        """Candidates with the same one should have the same results."""
        return tuple(map(id, self.inputs_of(candidate))) if self.reference else ()

    def _snapshot(self, job: Job, candidate: Candidate) -> Snapshot:
        spans = tuple(spans_of(job.arguments))
        known = self._snapshots.get(spans)
        if known and not self._hooked:
            return known
        with self._preserving_hooked():
            if candidate.hook:
                candidate.hook()
            fresh = Snapshot(memory_of(self._home), spans)
        self._snapshots[spans] = known if known and known.matches(fresh) else fresh
        return self._snapshots[spans]

    def _can_send(self, job: Job, candidate: Candidate) -> bool:
        """Addresses that are loaded from memory mean nothing in another process."""
        if self.device != self._home and _reach_of(candidate):
            raise ArgumentError(f"`{self.name}` follows pointers, so it cannot be tuned on another device")
        is_small = sum(size for _, size in spans_of(job.arguments)) <= _MOST_SENT_BYTES
        return self.device != self._home or (self._is_isolated and is_small and not _reach_of(candidate))

    def _run_here(self, job: Job, candidate: Candidate) -> Measurement:
        from .sandbox import sole_use

        with self._preserving_hooked(), sole_use(job.device):
            if candidate.hook:
                candidate.hook()
            return run_trial(job, memory_of(job.device))

    def _collect(self, entry: _Entry, job: Job, future: Future[Any]) -> None:
        try:
            result = future.result()
        except SetupError as error:
            # A GPU may be for one process only, or have no room for a second copy of the inputs.
            if self.device.kind == "host" or self.settings.executor:
                raise
            if self._is_isolated:
                _warn(f"candidates for `{self.name}` run in this process, as another failed: {error.cause}")
            self._is_isolated, result = False, job
        self._judge(entry, self._run_here(result, entry.candidate) if isinstance(result, Job) else result)

    def _to_run(self, entries: list[_Entry]) -> list[_Entry]:
        fresh = [entry for entry in entries if not entry.record]
        resumed = {entry: entry.record for entry in entries if entry.record and entry.is_resumed}
        if not self.reference:
            # New results are compared with those of each group's first member, which are not kept.
            return [entry for entry, record in resumed.items() if fresh and record.group == entry.key] + fresh
        # The winner so far, and any that was faster but wrong, face today's reference.
        timed = sorted((entry for entry in resumed if resumed[entry].latency), key=lambda e: resumed[e].latency or 0)
        last = next((i for i, entry in enumerate(timed) if resumed[entry].outcome == "ok"), -1)
        return timed[: last + 1] + fresh

    def _measure_all(self, entries: list[_Entry]) -> None:
        todo = self._to_run(entries)
        if not todo:
            return
        from . import sandbox

        own = ThreadPoolExecutor(len(os.sched_getaffinity(0)))
        executor = self.settings.executor or own
        window = 2 * getattr(executor, "_max_workers", 16)
        pending: collections.deque[tuple[_Entry, Job, Future[Any]]] = collections.deque()
        try:
            with _progress(f"Tuning {self.name} on {self.place}", len(todo), self.settings.progress) as advance:
                while todo or pending:
                    while todo and len(pending) < window:
                        entry = todo.pop(0)
                        job = self._job(entry.candidate)
                        if self._can_send(job, entry.candidate):
                            future = executor.submit(sandbox.measure, job, self._snapshot(job, entry.candidate))
                        else:
                            future = executor.submit(sandbox.build, job)  # type: ignore[arg-type]
                        pending.append((entry, job, future))
                    self._collect(*pending.popleft())
                    times = [e.record.latency for e in entries if e.record and e.record.outcome == "ok"]
                    advance(f"best {min(filter(None, times), default=0):.4f} ms")
        finally:
            for _, _, future in pending:
                future.cancel()
            own.shutdown(wait=False)
            sandbox.end_search(self._id)

    # Judging

    def _verdict(self, entry: _Entry, measured: Measurement) -> tuple[str | None, str | None]:
        candidate, settings = entry.candidate, self.settings
        context = self._context(candidate)
        founds = entry.record is not None  # it is run again only to stand for its group
        if measured.results is not None and (context, measured.digest) not in self._verdicts:
            fault = group = None
            if self.reference:
                if context not in self._expected:
                    self._expected[context] = self.reference.expected(candidate.kernel, self.inputs_of(candidate))
                fault = self.reference.fault_in(measured.results, self._expected[context], settings.rtol, settings.atol)
            elif not settings.skip_check:
                group = self._groups.place(entry.key, measured.results, founds)
            self._verdicts[context, measured.digest] = fault, group
        return self._verdicts[context, measured.digest]

    def _judge(self, entry: _Entry, measured: Measurement) -> None:
        if measured.device_name not in (None, self.place):
            raise SetupError(
                f"trials ran on both {self.place} and {measured.device_name}", "Give the executor one kind of device."
            )
        fault, group = self._verdict(entry, measured) if measured.outcome == "ok" else (None, None)
        outcome = "wrong" if fault else measured.outcome
        if entry.record:
            self._is_stale |= outcome != entry.record.outcome
            return
        entry.error = AssertionError(fault) if fault else measured.error
        detail = fault or getattr(measured.error, "cause", "")
        entry.record = Record(self.clock, outcome, measured.latency, detail, group, self._timeout)
        if measured.is_repeatable and self.clock != "none":
            entry.record.write(entry.key)

    def _conclude(self, entries: list[_Entry]) -> None:
        agreed, is_majority = largest(entry.record.group for entry in entries if entry.record and entry.record.group)
        for entry in entries:
            assert entry.record
            _, outcome, latency, detail, group, _ = entry.record
            if agreed and group and group != agreed:
                others = "most configurations" if is_majority else "an earlier configuration, and either may be right"
                outcome, detail = "wrong", f"its results differ from those of {others}"
            for trial in entry.trials:
                trial.outcome, trial.latency, trial.detail = outcome, latency, detail
                trial.resumed, trial.error = entry.is_resumed, entry.error

    def _failure(self, trials: list[Trial]) -> Exception:
        if not trials:
            return ArgumentError("there are no configurations to try")
        # One that ran says more than one that did not fit.
        trial = next((trial for trial in trials if trial.outcome != "invalid"), trials[0])
        error = trial.error or (AssertionError if trial.outcome == "wrong" else LaunchError)(trial.detail)
        error.add_note(f"None of the {len(trials)} configurations could be used; this is about {trial.config}.")
        return error

    def _result(self, trials: list[Trial]) -> Tuning:
        right = [trial for trial in trials if trial.outcome == "ok"]
        if not right:
            raise self._failure(trials)
        # Not fitting the chip is routine, and the rest is not.
        for outcome, verb in {"wrong": "is wrong", "faulted": "faults", "hung": "hangs"}.items():
            if bad := [trial for trial in trials if trial.outcome == outcome]:
                more = f", as are {len(bad) - 1} like it" * (len(bad) > 1)
                _warn(f"the configuration {bad[0].config} is skipped{more}. It {verb}: {bad[0].detail}")
        if self.clock == "simulated":
            _warn(f"`{self.name}` is tuned on simulated times, not on a chip", SimulatedTimeWarning)
        return Tuning(self.clock, self.place, trials, min(right, key=lambda trial: trial.latency or 0))

    # Where nothing can be timed

    def _untuned(self, trials: list[Trial], prepared: Iterator[tuple[Trial, Candidate]]) -> Tuning:
        for trial, _ in prepared:
            return Tuning("none", "no device", trials, trial)
        raise self._failure(trials)

    def _first_right(
        self, trials: list[Trial], first: tuple[Trial, Candidate], rest: Iterator[tuple[Trial, Candidate]]
    ) -> Tuning:
        found: tuple[Trial, Candidate] | None = first
        while found and self.reference:
            (entry,) = self._entries([found])
            self._judge(entry, self._run_here(self._job(entry.candidate), entry.candidate))
            self._conclude([entry])
            if found[0].outcome == "ok":
                break
            found = next(rest, None)
        if found:
            found[0].outcome = "ok"
        result = self._result(trials)
        if len(trials) > 1:
            _warn(f"only the host's time is known, so `{self.name}` is not tuned", HostTimeWarning)
        return result
