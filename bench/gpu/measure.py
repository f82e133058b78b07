"""What a worker does with a row: it compiles and checks every candidate, then times them with the GPU to itself."""

import functools
import importlib.metadata
import statistics
import time

import torch

import tilewright

HANG_SECONDS = 15
FLUSH_BYTES = 3 << 26
CHECK_ELEMENTS = 1 << 24
# Seconds to spend, and the fewest and most rounds.
TUNING, FINAL = (0.1, 3, 9), (0.35, 9, 61)

_prepared = {}


class DeviceLostError(Exception):
    """This process can use the GPU no more. The arguments are the contender, its configuration and what happened."""


def describe(error):
    lines = str(error).strip().splitlines() or [""]
    return f"{type(error).__name__}: {' '.join(lines if len(lines) < 4 else [lines[0], '...', *lines[-2:]])}"[:500]


def settle():
    """Waits for the device, but not for ever."""
    done, deadline = torch.cuda.Event(), time.monotonic() + HANG_SECONDS
    done.record()
    while not done.query():
        if time.monotonic() > deadline:
            raise TimeoutError(f"still running after {HANG_SECONDS} s")
        time.sleep(0.0005)


def check(outputs, expected, tolerance):
    """Every element must be right, relative to itself plus a typical one. Then the outputs are overwritten with NaN, as
    the next candidate may get the same memory."""
    outputs = outputs if isinstance(outputs, list | tuple) else [outputs]
    try:
        for output, wanted in zip(outputs, expected, strict=True):
            assert output.shape == wanted.shape, f"the shape is {tuple(output.shape)}"
            rows = max(1, CHECK_ELEMENTS * len(wanted) // wanted.numel())
            for part, right in zip(output.split(rows), wanted.split(rows), strict=True):
                size = right.float().abs()
                typical = size.mean(-1, keepdim=True).clamp(min=size.mean())
                is_right = (part.float() - right).abs() <= tolerance * (size + typical)
                assert is_right.all(), f"{1 - is_right.float().mean():.4%} of the elements are wrong"
    finally:
        for output in outputs:
            output.view(torch.uint8).fill_(255)


def prepare(row, peers, left_out, device="cuda"):
    """Keeps the candidates that are right, and returns why each of the others is not."""
    with torch.device(device):
        inputs = row.inputs()
    expected = row.expected(*inputs)
    libraries = row.libraries(*inputs) if "libraries" in peers else {}
    of_libraries = row.expected_of_libraries(inputs, expected)
    torch.cuda.empty_cache()
    right, failures = {}, {}
    for contender, runs in (row.runs(inputs, peers) | libraries).items():
        for config, run in runs.items():
            candidate = contender, config
            if contender in left_out or candidate in left_out:
                continue
            try:
                outputs = run()
            except Exception as error:
                failures[candidate] = describe(error)
            try:
                settle()
            except Exception as error:
                raise DeviceLostError(*candidate, describe(error)) from None
            try:
                if candidate not in failures:
                    check(outputs, of_libraries if contender in libraries else expected, row.tolerance)
                    right[candidate] = run
            except AssertionError as error:
                failures[candidate] = f"wrong result: {error}"
            outputs = None
    _prepared[row.name] = right
    del expected, of_libraries
    torch.cuda.empty_cache()
    return failures


@functools.cache
def _flush():
    """L2 is emptied by reading, which leaves nothing for the timed kernel to write back."""
    return torch.ones(FLUSH_BYTES // 4, device="cuda").sum


def in_turn(runs, seconds, fewest, most):
    """Microseconds of each run in each round. A round launches each once, after a flush, and starts one further on than
    the last. The device is held back until the host is ahead of it, so that no time includes the host's."""
    names, rounds, delay, count = list(runs), [], 200_000, fewest
    while len(rounds) < count:
        events, is_late = {}, False
        torch.cuda._sleep(delay)
        for i in range(len(names)):
            name = names[(i + len(rounds)) % len(names)]
            start, end = events[name] = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
            _flush()()
            start.record()
            runs[name]()
            end.record()
            is_late |= start.query()
        if is_late and delay < 10_000_000:
            delay *= 2
            continue
        rounds.append(events)
        if len(rounds) == 1:
            settle()
            busy = sum(start.elapsed_time(end) + 0.06 for start, end in events.values()) / 1e3
            count = min(max(int(seconds / busy), fewest), most)
    settle()
    return {name: [round(each[name][0].elapsed_time(each[name][1]) * 1e3, 2) for each in rounds] for name in names}


def measure(name):
    """Each candidate's median time, then the times of each contender's best, which are measured afresh."""
    runs = _prepared.pop(name)
    if not runs:
        return {}, {}
    tuned = {candidate: statistics.median(times) for candidate, times in in_turn(runs, *TUNING).items()}
    best = {candidate[0]: candidate for candidate in sorted(tuned, key=tuned.get, reverse=True)}
    final = in_turn({candidate: runs[candidate] for candidate in best.values()}, *FINAL)
    del runs
    torch.cuda.empty_cache()
    return tuned, final


def machine(peers):
    versions = {peer: importlib.metadata.version(peer) for peer in ("tilelang", "triton") if peer in peers}
    versions |= {"tilewright": tilewright.__version__, "torch": str(torch.__version__)}
    return {"device": torch.cuda.get_device_name(), "versions": versions | {"cudnn": torch.backends.cudnn.version()}}
