"""Trials in a process of their own. A fault spoils a GPU's context for good, and nothing but the death of its process
stops a kernel that hangs.

An executor runs only `measure`, which builds the candidate and watches over such a process, so its own workers never
break. A process serves one trial after another, and ends when it has been idle for a while or its parent has gone.
"""

import atexit
import contextlib
import fcntl
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator
from multiprocessing.connection import Connection, Pipe

from ..errors import PACKAGE, LaunchError, SetupError, TilewrightError
from .memory import Device, Replica, Snapshot, memory_of
from .trial import Job, Measurement, failure, run_trial

_IDLE_SECONDS, _START_SECONDS = 20, 600
_WANTS_INPUTS, _STARTS = "wants inputs", "starts"


def serve(descriptor: int) -> None:
    def follow_parent() -> None:
        os.read(0, 1)
        os._exit(0)

    threading.Thread(target=follow_parent, daemon=True).start()
    parent, replica = Connection(descriptor), None
    while parent.poll(_IDLE_SECONDS):
        job, inputs = parent.recv()
        if replica and replica.name != inputs:
            replica = None
        if job is None:
            continue
        try:
            memory = memory_of(job.device)
            if not replica:
                parent.send(_WANTS_INPUTS)
                replica = Replica(memory, parent.recv())
            parent.send(_STARTS)
            parent.send(run_trial(job._replace(arguments=list(map(replica.move, job.arguments))), memory))
        except TilewrightError as error:
            parent.send(SetupError(error.cause, error.remedy))


class _Sandbox:
    def __init__(self, device: Device) -> None:
        self.device, self.search, self.is_fresh = device, "", True
        self.connection, theirs = Pipe()
        self.errors = tempfile.TemporaryFile()  # noqa: SIM115 - closed with the process
        # It needs no redirect, and must write no report.
        folders = [os.path.dirname(PACKAGE.rstrip(os.sep)), *filter(None, sys.path)]
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-Pc", f"import {__name__} as sandbox; sandbox.serve({theirs.fileno()})"],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(folders), "OPENBLAS_NUM_THREADS": "1"},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=self.errors,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def kill(self) -> None:
        """With any compiler that it has started."""
        if self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)

    def close(self) -> str:
        """Gives its last words."""
        self.kill()
        self.process.communicate()
        self.connection.close()
        with self.errors:
            self.errors.seek(0)
            return self.errors.read()[-2000:].decode(errors="replace")

    def _receive(self, seconds: float) -> object:
        if not self.connection.poll(seconds):
            raise TimeoutError
        reply = self.connection.recv()
        if isinstance(reply, SetupError):
            raise reply
        return reply

    def start(self, job: Job, inputs: Snapshot) -> bool:
        """False if the process has gone."""
        self.search = job.search
        try:
            self.connection.send((job, inputs.name))
            while self._receive(_START_SECONDS) == _WANTS_INPUTS:
                self.connection.send(inputs)
        except (OSError, EOFError):
            return False
        self.is_fresh = False
        return True

    def finish(self, job: Job) -> Measurement:
        try:
            measurement = self._receive(job.timeout)
        except TimeoutError:
            return Measurement("hung", error=LaunchError(f"it did not end within {job.timeout:g} s"))
        except (OSError, EOFError):
            status = self.process.wait()
            ending = signal.strsignal(-status) if status < 0 else f"status {status}"
            # Whoever killed it may have had other reasons.
            return Measurement("faulted", error=LaunchError(f"its process ended: {ending}"), is_repeatable=False)
        assert isinstance(measurement, Measurement)
        return measurement


class _Pool:
    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self.lock = threading.Lock()
        self.idle: list[_Sandbox] = []
        self.busy: set[_Sandbox] = set()

    def run(self, job: Job, inputs: Snapshot) -> Measurement:
        while True:
            with self.lock:
                sandbox = next((each for each in self.idle if each.device == job.device), None) or _Sandbox(job.device)
                self.idle = [each for each in self.idle if each is not sandbox]
                self.busy.add(sandbox)
            measurement, last_words = None, ""
            try:
                measurement = sandbox.finish(job) if sandbox.start(job, inputs) else None
            finally:
                with self.lock:
                    self.busy.remove(sandbox)
                    if is_sound := measurement is not None and measurement.outcome in ("ok", "invalid"):
                        self.idle.append(sandbox)
                last_words = "" if is_sound else sandbox.close()
            if measurement:
                return measurement
            if sandbox.is_fresh:
                raise SetupError(f"the process for trials did not start\n{last_words}")

    def end_search(self, search: str) -> None:
        """Stops its trials that are still running, and frees its inputs."""
        with self.lock:
            for sandbox in self.busy:
                if sandbox.search == search:
                    sandbox.kill()
            for sandbox in self.idle:
                if sandbox.search == search:
                    with contextlib.suppress(OSError):
                        sandbox.connection.send((None, None))

    def close(self) -> None:
        while self.idle:
            self.idle.pop().close()


_pool = _Pool()
end_search = _pool.end_search
atexit.register(_pool.close)
os.register_at_fork(after_in_child=_pool.forget)


@contextlib.contextmanager
def sole_use(device: Device) -> Iterator[None]:
    """Among this user's threads and processes, as two trials at once would spoil each other's times."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES" if device.kind == "cuda" else "ASCEND_RT_VISIBLE_DEVICES", "")
    which = "".join(filter(str.isalnum, "".join(visible.split(",")[device.number :][:1]))) or device.number
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            if device.kind != "host":
                path = os.path.join(tempfile.gettempdir(), f"tilewright-{os.geteuid()}-{device.kind}-{which}.lock")
                lock = os.open(path, os.O_CREAT | os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)
                stack.callback(os.close, lock)
                if os.fstat(lock).st_uid == os.geteuid():
                    fcntl.flock(lock, fcntl.LOCK_EX)
                    stack.callback(fcntl.flock, lock, fcntl.LOCK_UN)
        yield


def build(job: Job) -> Job | Measurement:
    """Runs the vendor's compiler, which needs no device, so any number may at once."""
    try:
        return job._replace(kernels=[kernel.save(job.gpus, job.device.kind == "npu") for kernel in job.open()])
    except TilewrightError as error:
        return failure(error)


def measure(job: Job, inputs: Snapshot) -> Measurement:
    built = build(job)
    if isinstance(built, Measurement):
        return built
    with sole_use(job.device):
        return _pool.run(built, inputs)
