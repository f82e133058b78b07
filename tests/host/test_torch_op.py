"""Kernels in PyTorch's operators, compiler, autograd and graphs."""

import subprocess
import sys

import pytest

import tilewright
import tilewright.language as T
import tilewright.triton as triton
import tilewright.triton.language as tl
from tilewright.targets import OVERRIDE
from tilewright.tuning import memory

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.torch
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=["host", *["gpu"] * torch.cuda.is_available()])
def device(request, monkeypatch):
    monkeypatch.setenv(OVERRIDE, "reference" if request.param == "host" else "cuda")
    return "cpu" if request.param == "host" else "cuda"


@tilewright.jit
def pair_sums(X, scale: T.float32, block=128):
    n = T.dynamic("n")
    X: T.Tensor((n,), T.float32)
    Y = T.empty((T.ceildiv(n, 2),), T.float32)
    with T.Kernel(T.ceildiv(n, 2 * block)) as b:
        for i in T.Parallel(block):
            Y[b * block + i] = (X[2 * (b * block + i)] + X[2 * (b * block + i) + 1]) * scale
    return Y


@triton.jit
def spread(Y, X, n, scale, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(X + at, tl.load(Y + at // 2, at < n) * scale, at < n)


@tilewright.custom_op("tests::pair_sums")
def pair_sums_op(x: torch.Tensor, scale: float) -> torch.Tensor:
    return pair_sums(x.contiguous(), scale)


@tilewright.custom_op("tests::spread")
def spread_op(y: torch.Tensor, n: int, scale: float) -> torch.Tensor:
    x = y.new_empty(n)
    spread[(triton.cdiv(n, 128),)](y.contiguous(), x, n, scale, 128)
    return x


pair_sums_op.register_autograd(
    lambda context, gradient: (spread_op(gradient, context.n, context.scale), None),
    setup_context=lambda ctx, inputs, output: vars(ctx).update(n=inputs[0].shape[0], scale=inputs[1]),
)


def test_operators_compile_once_for_every_size(device):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    compiled = torch.compile(lambda x: pair_sums_op(x.sin(), 3.0).sum(), backend=backend, fullgraph=True, dynamic=True)
    for n in (10, 301):
        x = torch.randn(n, device=device, requires_grad=True)
        total = compiled(x)
        total.backward()
        torch.testing.assert_close([total, x.grad], [3 * x.sin().sum(), 3 * x.cos()], atol=1e-3, rtol=1e-4)
    assert len(graphs) == 1


def test_a_size_that_symbols_cannot_follow_is_fixed(device):
    @tilewright.jit
    def halve(X):
        n = T.dynamic("n")
        X: T.Tensor((2 * n,), T.float32)
        Y = T.empty((n,), T.float32)
        with T.Kernel(n) as b:
            Y[b] = X[2 * b]
        return Y

    operator = tilewright.custom_op(f"tests::halve_{device}", halve.compile())
    assert operator(torch.empty(10, device="meta")).shape == (5,)


def test_a_compiled_kernel_is_an_operator_that_declares_its_writes(device):
    @T.prim_func
    def swap(X: T.Tensor((8,), "int32"), fill: T.int32, Old: T.Tensor((8,), "int32")):
        with T.Kernel(1):
            for i in T.Parallel(8):
                Old[i] = X[i]
                X[i] = fill

    operator = tilewright.custom_op(f"tests::swap_{device}", tilewright.compile(swap, out_idx=2))
    x = torch.arange(8, dtype=torch.int32, device=device)
    torch.library.opcheck(operator, (x, 5), test_utils=("test_schema", "test_faketensor"))
    assert operator(x, 5).tolist() == list(range(8)) and x.tolist() == [5] * 8
    with pytest.raises(tilewright.ArgumentError, match="no fixed signature"):
        tilewright.custom_op("tests::eager", pair_sums)


def test_a_bare_launch_ends_the_graph(device):
    def both(x):
        y = pair_sums(x + 1, 2.0)
        spread[(1,)](y, x, 8, 1.0, 8)
        return x + 1

    compiled = torch.compile(both, backend="eager")
    for _ in range(2):
        assert compiled(torch.ones(8, device=device)).tolist() == [9] * 8


@needs_gpu
def test_beside_inductors_kernels_on_a_gpu(tmp_path):
    (tmp_path / "script.py").write_text(
        """\
import torch, triton, triton.language as tl, tilewright
from torch._inductor.utils import run_and_get_code

@triton.jit
def double(X, Y):
    tl.store(Y + tl.arange(0, 64), tl.load(X + tl.arange(0, 64)) * 2)

@torch.library.triton_op("script::double", mutates_args={})
def doubled(x: torch.Tensor) -> torch.Tensor:
    y = torch.empty_like(x)
    torch.library.wrap_triton(double)[(1,)](x, y)
    return y

x = torch.randn(64, device="cuda")
torch._inductor.config.compile_threads = 1
result, (code,) = run_and_get_code(torch.compile(lambda x: doubled(x.sin()).cos(), fullgraph=True), x)
torch.testing.assert_close(result, (2 * x.sin()).cos())
assert triton is tilewright.triton and "triton_poi_fused" in code and "script.double" in code
"""
    )
    subprocess.run([sys.executable, "-m", "tilewright", "run", "script.py"], cwd=tmp_path, check=True, timeout=300)


@needs_gpu
def test_a_gpu_graph_outlasts_a_larger_launch():
    from matmul import matmul_bias_relu
    from triton_matmul import matmul

    def both(a):
        c = torch.empty_like(a)
        matmul(matmul_bias_relu(a, a, a[0].float()), a, c, 0.0, (128, 128, 64))
        return c, pair_sums(c.float().flatten(), 1.0)

    a, graph = torch.zeros(128, 128, device="cuda", dtype=torch.float16), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # which compiles and loads them too
        both(a)
        results = both(a)
    both(torch.ones(512, 512, device="cuda", dtype=torch.float16))
    a.copy_(torch.randint(-1, 2, (128, 128)))
    graph.replay()
    expected = ((a @ a + a[0]).relu().float() @ a.float()).relu().half()
    torch.testing.assert_close(results, (expected, expected.float().view(-1, 2).sum(1)))


@needs_gpu
def test_no_tuning_while_a_gpu_graph_is_captured():
    eager = tilewright.autotune([{"block": 128}, {"block": 256}], warmup=1, rep=1)(pair_sums)
    tuned = triton.autotune([triton.Config({"BLOCK": block}) for block in (128, 256)], ["n"])(spread)
    x, graph = torch.zeros(100, device="cuda"), torch.cuda.CUDAGraph()

    def both():
        tuned[(1,)](eager(x, 1.0), x, 100, 1.0)

    with pytest.warns(UserWarning, match="not tuned while a graph"), torch.cuda.graph(graph):
        both()
    x.fill_(1)
    graph.replay()
    assert eager.tuning.clock == tuned.tuning.clock == "none"
    both()
    both()
    assert eager.tuning.clock == tuned.tuning.clock == "device" and x.tolist() == [8] * 100


@needs_gpu
def test_a_gpu_stands_in_for_the_memory_of_an_npu():
    x = torch.arange(12, dtype=torch.float32, device="cuda")
    view, place = memory.describe(x[2::2]), memory.TorchMemory(memory.Device("cuda"))
    replica = memory.Replica(place, memory.Snapshot(place, memory.spans_of([view])))
    with place.preserving(memory.spans_of([view])):
        assert min(place.time(lambda _: place.argument(view).add_(1), 2)) > 0 and x[2] == 6
    assert place.argument(replica.move(view)).tolist() == x[2::2].tolist() == [2, 4, 6, 8, 10]
