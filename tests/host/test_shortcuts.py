"""A repeated call takes a shortcut in C. Whatever would change the general path's answer must change its own."""

from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

import tilewright
import tilewright.language as T
import tilewright.triton as triton
import tilewright.triton.language as tl
from tilewright.targets import OVERRIDE

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.torch
OFFSET = 0


@pytest.fixture(params=["host", *["gpu"] * torch.cuda.is_available()])
def count(request, monkeypatch):
    """Makes a tensor of 0, 1, 2 and so on."""
    monkeypatch.setenv(OVERRIDE, "reference" if request.param == "host" else "cuda")
    return lambda n: torch.arange(n, dtype=torch.float32, device="cpu" if request.param == "host" else "cuda")


@pytest.fixture
def general():
    """Counts the calls that take the general path."""
    kind = tilewright.JITKernel
    with mock.patch.object(kind, "launch", autospec=True, side_effect=kind.launch) as launch:
        yield launch


def twice(call, expected):
    for _ in range(2):
        torch.testing.assert_close(call(), expected)


@tilewright.jit
def mix(X, Y, scale: T.float32 = 2.0, sign=1):
    n = T.dynamic("n")
    X: T.Tensor((n,), T.float32)
    Y: T.Tensor((n,), T.float32)
    Z, First = T.empty((n,), T.float32), T.empty((1,), T.float32)
    with T.Kernel(T.ceildiv(n, 128)) as b:
        for i in T.Parallel(128):
            Z[b * 128 + i] = X[b * 128 + i] * scale + sign * Y[b * 128 + i] + OFFSET
        if b == 0:
            First[0] = Y[0]
    return Z, First


def test_eager_calls(count, general, monkeypatch):
    x, y = count(40), count(40) + 100
    twice(lambda: mix(x, x), [3 * x, x[:1]])
    twice(lambda: mix(y, x), [2 * y + x, x[:1]])
    twice(lambda: mix(x, y, 3.0), [3 * x + y, y[:1]])
    twice(lambda: mix(x, y, 4.0), [4 * x + y, y[:1]])
    twice(lambda: mix(Y=x, X=y), [2 * y + x, x[:1]])
    twice(lambda: mix(X=x, Y=y), [2 * x + y, y[:1]])
    twice(lambda: mix(x, y, sign=-1), [2 * x - y, y[:1]])
    twice(lambda: mix(x, y, sign=-2), [2 * x - 2 * y, y[:1]])
    twice(lambda: mix(x[:8], y[:8]), [(2 * x + y)[:8], y[:1]])
    twice(lambda: mix(x[1:9], y[1:9]), [(2 * x + y)[1:9], y[1:2]])
    monkeypatch.setitem(globals(), "OFFSET", 5)
    twice(lambda: mix(x, x), [3 * x + 5, x[:1]])
    assert general.call_count == 8 or not hasattr(x, "__dlpack_c_exchange_api__")
    for bad in (x.int(), x[:39], count(80)[::2], torch._neg_view(x), None):
        with pytest.raises(tilewright.ArgumentError, match="`Y`"):
            mix(x, bad)


def test_an_output_whose_size_is_an_argument(count):
    @tilewright.jit
    def head(X: T.Tensor((40,), T.float32), n: T.int32):
        Y = T.empty((n,), T.float32)
        with T.Kernel(1):
            for i in T.Parallel(40):
                Y[i] = X[i]
        return Y

    for n in (3, 5):
        twice(lambda n=n: head(count(40), n), count(n))


@triton.jit
def gather(X, Y, n, step, scale=1.0, BLOCK: tl.constexpr = 16):
    at = tl.program_id(0) * BLOCK + tl.program_id(1) * 32 + tl.arange(0, BLOCK)
    tl.store(Y + at, tl.load(X + at * step, at < n) * scale + OFFSET, at < n)


def test_triton_launches(count, general, monkeypatch):
    x = count(200)

    def gathered(grid, source, *args, **kwargs):
        y = count(64) * 0 - 1
        gather[grid](source, y, *args, **kwargs)
        return y[y >= 0]

    twice(lambda: gathered((2,), x, 20, 2), x[:40:2])
    twice(lambda: gathered((2,), x, 21, 3), x[:63:3])
    twice(lambda: gathered([4], x, 50, 3), x[:150:3])
    twice(lambda: gathered(lambda meta: (triton.cdiv(meta["n"], meta["BLOCK"]),), x, 50, 3), x[:150:3])
    twice(lambda: gathered(lambda meta: (meta["n"] // 10,), x, 21, 3), x[:63:3])
    assert general.call_count == 2 or not hasattr(x, "__dlpack_c_exchange_api__")
    twice(lambda: gathered((2,), x, 20, 1), x[:20])
    twice(lambda: gathered((2, 2), x, 50, 3), x[:150:3])
    twice(lambda: gathered((2,), x, 50, 3, BLOCK=8), x[:48:3])
    twice(lambda: gathered((2,), x, 20, 2, 0.5), x[:20])
    twice(lambda: gathered((0,), x, 20, 2), x[:0])
    for start in (40, 41):  # a pointer reaches before its slice
        twice(lambda start=start: gathered((2,), x[start:50], 20, -2), start - x[:40:2])
    monkeypatch.setitem(globals(), "OFFSET", 5)
    twice(lambda: gathered((2,), x, 20, 2), x[:40:2] + 5)
    pairs = torch.complex(x, x)
    twice(lambda: gathered((1,), pairs.imag, 5, 2), x[:5] + 5)
    with pytest.raises(tilewright.ArgumentError, match="negatives"):
        gathered((1,), pairs.conj().imag, 5, 2)
    with pytest.raises(tilewright.ArgumentError, match="a grid is"):
        gathered((-2,), x, 20, 2)


def test_tuned_launches_and_hooks(count, general):
    def by_size(configs, named, **_):
        return [configs[named["n"] > 20]]

    inner, configs = triton.jit(gather.fn), [triton.Config({"BLOCK": block}) for block in (8, 32)]
    tuned, x, seen = triton.autotune(configs, ["n"], {"early_config_prune": by_size})(inner), count(200), []

    def first_block(n):
        y = count(64) * 0 - 1
        tuned[lambda meta: seen.append(meta["BLOCK"]) or (1,)](x, y, n, 2)
        return int((y >= 0).sum()), tuned.best_config.kwargs["BLOCK"]

    assert [first_block(n) for n in (12, 50, 12, 50)] == [(8, 8), (32, 32)] * 2 and seen == [8, 32] * 2
    assert general.call_count == 2 or not hasattr(x, "__dlpack_c_exchange_api__")
    tuned.cache.update(dict.fromkeys(tuned.cache, configs[0]))
    inner.add_pre_run_hook(lambda *_, **__: seen.clear())
    assert first_block(50) == first_block(50) == (8, 8) and seen == [8]


def test_a_wrapper_of_a_librarys_own_sees_every_launch(count):
    class Counting(triton.runtime.Autotuner):
        launches = 0

        def run(self, *args, **kwargs):
            self.launches += 1
            return super().run(*args, **kwargs)

    wrapper = Counting(gather, gather.arg_names, [triton.Config({"BLOCK": 8})], [])
    for _ in range(3):
        wrapper[(1,)](count(8), count(8), 4, 2)
    assert wrapper.launches == 3


def test_many_threads(count):
    def agrees(n):
        x = count(n % 5 + 1)
        return mix(x, x, float(n), n % 3)[0].equal(x * (n + n % 3))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(agrees, range(200)))
