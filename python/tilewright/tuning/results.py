"""What a search found, and how each result is kept on disk."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from .. import _core

FORMAT = 1  # of a record. One in another format is measured again

Clock = Literal["device", "simulated", "none"]
Outcome = Literal["ok", "invalid", "wrong", "faulted", "hung", "untried"]


class Record(NamedTuple):
    clock: Clock
    outcome: Outcome
    latency: float | None = None
    detail: str = ""
    group: str | None = None  # with no reference: candidates whose results agree have the same one
    timeout: float = 0  # that it outlasted, if it hung

    def write(self, key: str) -> None:
        _core.cache_write(f"tuning {key}", json.dumps({"format": FORMAT, **self._asdict()}).encode())

    @staticmethod
    def read(key: str) -> "Record | None":
        fields = json.loads(_core.cache_read(f"tuning {key}") or "{}")
        return Record(**fields) if fields.pop("format", None) == FORMAT else None


@dataclass
class Trial:
    config: Any
    outcome: Outcome = "untried"
    latency: float | None = None  # in milliseconds
    detail: str = ""
    resumed: bool = False  # whether an earlier search measured it
    error: Exception | None = field(default=None, repr=False, compare=False)


@dataclass
class Tuning:
    clock: Clock
    device: str
    trials: list[Trial]
    best: Trial

    def __str__(self) -> str:
        rows = [f"{'Simulated ms' if self.clock == 'simulated' else 'ms':>12}  Configuration, on {self.device}"]
        for trial in sorted(self.trials, key=lambda trial: (trial.outcome != "ok", trial.latency or 0)):
            time = f"{trial.latency:.5f}" if trial.outcome == "ok" and trial.latency is not None else trial.outcome
            reason = trial.detail.partition("\n")[0].removesuffix(":")
            rows.append(f"{time:>12}  {trial.config}  {reason}".rstrip())
        return "\n".join(rows)
