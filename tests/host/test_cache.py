"""What is kept in memory and on disk: it is never stale, and losing it costs only a rebuild."""

import dataclasses
import functools
import itertools
import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import tilewright
import tilewright.language as T
import tilewright.triton as triton
import tilewright.triton.language as tl
from tilewright import _core, cache
from tilewright.dependencies import RecaptureWarning, guards_for
from tilewright.shortcuts import hold
from tilewright.targets import PassContext

SCRIPT = """\
import sys
import tilewright
import tilewright.language as T
FACTOR = 2

@T.macro
def helper(x):
    return x * FACTOR

@tilewright.jit(target="cuda")
def count(n):
    Y = T.empty((n,), "float32")
    with T.Kernel(1):
        for i in T.Parallel(n):
            Y[i] = helper(i)
    return Y

print(count(3).tolist(), *tilewright.cache.statistics())
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("TILEWRIGHT_CACHE_MB", "")
    return tmp_path / "cache"


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def python(*arguments):
    return subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, text=True)


def test_only_a_change_to_the_kernel_builds_it_again(folder, tmp_path):
    def output(name, script):
        (tmp_path / name).write_text(script)
        return python(tmp_path / name).communicate()[0].strip()

    assert output("a.py", SCRIPT) == "[0.0, 2.0, 4.0] 0 1"
    assert output("moved.py", "# A comment\nOTHER = 1\n" + SCRIPT) == "[0.0, 2.0, 4.0] 1 0"
    assert output("a.py", SCRIPT.replace("FACTOR = 2", "FACTOR = 3")) == "[0.0, 3.0, 6.0] 0 1"
    assert output("a.py", SCRIPT.replace("x * FACTOR", "x + FACTOR")) == "[2.0, 3.0, 4.0] 0 1"


FACTOR, TABLE, SETTINGS = 2, {"bias": 0}, SimpleNamespace(sign=1)
UNUSED = Y = Kernel = None


def helper(x):
    return x * FACTOR + TABLE["bias"]


def lazy(n):
    @T.prim_func
    def count(Y: T.Tensor((n,), "int32")):
        with T.Kernel(1):
            for i in T.Parallel(n):
                Y[i] = helper(i) * SETTINGS.sign

    return count


def eager(n):
    Y = T.empty((n,), "int32")
    with T.Kernel(1):
        for i in T.Parallel(n):
            Y[i] = helper(i) * SETTINGS.sign
    return Y


@pytest.mark.parametrize(("function", "out_idx"), [(lazy, 0), (eager, None)])
def test_a_kernel_in_memory_follows_what_it_read(function, out_idx, monkeypatch):
    jitted = tilewright.jit(function, out_idx=out_idx, target="reference")

    def second():
        return np.asarray(jitted(2)() if function is lazy else jitted(2))[1]

    first = jitted.compile(2)
    guards, _ = guards_for(jitted)
    for name in ("UNUSED", "Y", "Kernel"):
        monkeypatch.setitem(globals(), name, object())
    assert hold(guards), "not even a capture is needed"
    monkeypatch.setitem(globals(), "TABLE", {"bias": 0})
    assert jitted.compile(2) is first and second() == 2
    with PassContext(config={"tl.enable_fast_math": True}):
        assert jitted.compile(2).pass_configs == {"tl.enable_fast_math": True}
    assert jitted.compile(2) is first
    monkeypatch.setitem(globals(), "FACTOR", 3)
    assert second() == 3
    TABLE["bias"] = 10
    assert second() == 13
    monkeypatch.setattr(SETTINGS, "sign", -1)
    assert second() == -13
    monkeypatch.setitem(globals(), "helper", lambda x: x + 6)
    assert second() == -7


@dataclasses.dataclass(slots=True)
class Slotted:
    value: int


def ways_to_read(monkeypatch):
    """Each is what gives a constant, and what changes that."""

    class Holder:
        shared = 1

        def __init__(self):
            self.own = 1

        def method(self):
            return FACTOR

        __call__ = method
        static = staticmethod(lambda: FACTOR)
        computed = property(lambda self: self.own * 1000)

    holder, slotted, table, items, array = Holder(), Slotted(1), {}, [1] * 100, np.ones(3, int)
    partial, helpers, name = functools.partial(helper, 1), (helper,), "own"
    set_factor = functools.partial(monkeypatch.setitem, globals(), "FACTOR", 5)
    set_own = functools.partial(setattr, holder, "own", 5)
    return {
        "new key": (lambda: table.get("key", 1), lambda: table.update(key=5)),
        "append": (lambda: sum(items), lambda: items.append(5)),
        "array": (lambda: int(array[1]), lambda: array.fill(5)),
        "class attribute": (lambda: holder.shared, lambda: setattr(Holder, "shared", 5)),
        "shadowed": (lambda: holder.shared, lambda: setattr(holder, "shared", 5)),
        "absent": (lambda: getattr(holder, "late", 1), lambda: setattr(holder, "late", 5)),
        "computed name": (lambda: getattr(holder, name), set_own),
        "property": (lambda: holder.computed, set_own),
        "slots": (lambda: slotted.value, lambda: setattr(slotted, "value", 5)),
        "method": (holder.method, set_factor),
        "callable": (holder, set_factor),
        "static": (lambda: Holder.static(), set_factor),
        "partial": (partial, set_factor),
        "tuple": (lambda: helpers[0](1), set_factor),
        "environment": (lambda: int(os.environ.get("SOME_SIZE", 1)), lambda: monkeypatch.setenv("SOME_SIZE", "5")),
    }


@pytest.mark.parametrize("way", ways_to_read(pytest.MonkeyPatch()))
def test_every_way_to_read_a_constant(way, monkeypatch):
    read, change = ways_to_read(monkeypatch)[way]
    monkeypatch.setenv("TILEWRIGHT_TARGET", "reference")
    captures = []

    class Layer:
        @tilewright.jit
        def fill(self, Y: T.Tensor((3,), "int32")):
            captures.append(1)
            with T.Kernel(1):
                Y[0] = self.read()

    @tilewright.jit
    def given(Y: T.Tensor((3,), "int32"), function):
        with T.Kernel(1):
            Y[1] = function()

    @triton.jit
    def closed(Y):
        tl.store(Y + 2, read())

    layer, y = Layer(), np.zeros(3, np.int32)
    layer.read = read
    for step in (change, lambda: None, lambda: None):
        before = len(captures)
        layer.fill(y), given(y, read), closed[(1,)](y)
        assert y.tolist() == [read()] * 3
        step()
    assert len(captures) == before


def test_a_triton_kernel_follows_a_property(monkeypatch):
    class Settings:
        half = 1.0
        whole = property(lambda self: 2 * self.half)

    @triton.jit
    def store(Y):
        tl.store(Y, settings.whole)

    monkeypatch.setenv("TILEWRIGHT_TARGET", "reference")
    settings, y = Settings(), np.zeros(1, np.float32)
    for settings.half in (1.0, 5.0):
        store[(1,)](y)
        assert y[0] == settings.whole


@pytest.mark.parametrize("kind", ["iterator", "too many"])
def test_what_cannot_be_followed_is_captured_each_time(kind):
    numbers, cells = itertools.count(), [[0] for _ in range(5000)]
    read = (lambda: next(numbers)) if kind == "iterator" else lambda: cells[0][0]

    @tilewright.jit(target="reference")
    def fill(Y: T.Tensor((1,), "int32")):
        with T.Kernel(1):
            Y[0] = read()

    y = np.zeros(1, np.int32)
    for cells[0][0] in range(3):
        with pytest.warns(RecaptureWarning):
            fill(y)
        assert y[0] == cells[0][0]


@pytest.mark.targets("sm_90", "gpu")
def test_macros_and_headers_from_compile_flags(run, tmp_path):
    @T.prim_func
    def main(Y: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=32, prelude='# include "mine.h"\n__device__ int value() { return V + W; }'):
            Y[0] = T.call_extern("int32", "value")

    for v, w in (7, 100), (8, 100), (8, 200):
        (tmp_path / "mine.h").write_text(f"#define W {w}\n")
        y = np.zeros(1, np.int32)
        run(main, y, pass_configs={"tl.device_compile_flags": [f"-DV={v}", f"-I {tmp_path}"]})
        assert y[0] == v + w


def test_a_damaged_entry_is_no_entry(folder):
    _core.cache_write("key", b"value")
    (path,) = entries(folder)
    whole = path.read_bytes()
    flipped = [whole[:i] + bytes([whole[i] ^ 128]) + whole[i + 1 :] for i in range(len(whole))]
    for damaged in [*flipped, *(whole[:size] for size in range(len(whole))), whole + b"\0"]:
        path.write_bytes(damaged)
        assert _core.cache_read("key") is None
    _core.cache_write("key", b"value")
    assert _core.cache_read("key") == b"value"


def test_it_is_private(folder):
    _core.cache_write("key", b"value")
    assert not any(path.stat().st_mode & 0o077 for path in [folder, *folder.rglob("*")])
    next(folder.iterdir()).chmod(0o777)
    assert _core.cache_read("key") is None


def test_it_is_bounded_and_keeps_what_is_in_use(folder, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_MB", "1")
    _core.cache_write("too large", bytes(2 << 20))
    _core.cache_write("in use", b"value")
    for i in range(200):
        for path in entries(folder):
            os.utime(path, (i, i))
        assert _core.cache_read("in use")
        _core.cache_write(str(i), bytes(20000))
    assert _core.cache_read("199") and 500000 < sum(path.stat().st_size for path in entries(folder)) <= 1 << 20


def test_the_switches(folder):
    _core.cache_write("key", b"value")
    (folder / "the user's own").touch()
    cache.disable_cache()
    assert _core.cache_read("key") is None
    cache.enable_cache()
    assert _core.cache_read("key")
    cache.clear_cache()
    assert entries(folder) == [folder / "the user's own"]


def test_a_home_that_cannot_be_written(tmp_path, monkeypatch):
    (tmp_path / "file").touch()  # unlike a folder's permissions, this stops root too
    monkeypatch.setenv("HOME", str(tmp_path / "file"))
    for name in ("TILEWRIGHT_CACHE_DIR", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "a.py").write_text(SCRIPT)
    assert python(tmp_path / "a.py").communicate()[0] == "[0.0, 2.0, 4.0] 0 1\n"


@pytest.mark.parametrize(("handler", "status"), [("SIG_IGN", 0), ("SIG_DFL", -25)], ids=["full disk", "killed"])
def test_a_write_that_is_cut_short(folder, handler, status):
    _core.cache_write("key", b"old")
    script = f"""if True:
        import resource, signal, tilewright
        signal.signal(signal.SIGXFSZ, signal.{handler})
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
        tilewright._core.cache_write("key", bytes(100000))"""
    assert python("-Bc", script).wait() == status
    assert _core.cache_read("key") == b"old" and len(entries(folder)) == 1 + bool(status)


def test_eight_processes_at_once(folder, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_MB", "1")
    script = """if True:
        from tilewright import _core
        found = 0
        for i in list(range(60)) * 3:
            value = _core.cache_read(str(i))
            assert value in (None, bytes([i]) * 20000)
            found += bool(value)
            _core.cache_write(str(i), bytes([i]) * 20000)
        print(found)"""
    processes = [python("-c", script) for _ in range(8)]
    assert sum(int(process.communicate()[0]) for process in processes) > 0
