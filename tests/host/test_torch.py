"""PyTorch's tensors as arguments: on the host, and on a GPU if there is one."""

import pytest

import tilewright
import tilewright.language as T

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.torch
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
devices = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])


@tilewright.jit
def add(A, B, dtype=T.float32):
    N = T.dynamic("N")
    A: T.Tensor((N,), dtype)
    B: T.Tensor((N,), dtype)
    C = T.empty((N,), T.float32)
    with T.Kernel(T.ceildiv(N, 1024)) as b:
        for i in T.Parallel(1024):
            C[b * 1024 + i] = T.float32(A[b * 1024 + i]) + B[b * 1024 + i]
    return C


@devices
def test_parameters_and_offset_views(device):
    weight = torch.nn.Parameter(torch.randn(3000, device=device))
    for start in (0, 1, 2999):
        result = add(weight[start:], weight[: 3000 - start])
        assert result.device == weight.device and not result.requires_grad
        torch.testing.assert_close(result, weight[start:] + weight[: 3000 - start])


@devices
@pytest.mark.parametrize("dtype", [torch.bool, torch.bfloat16, torch.float8_e4m3fn])
def test_dtypes(device, dtype):
    x = torch.arange(5, device=device).to(dtype)
    torch.testing.assert_close(add(x, x, dtype), 2 * x.float())


@devices
def test_empty_tensors(device):
    assert add(torch.zeros(0, device=device), torch.zeros(0, device=device)).shape == (0,)


@devices
def test_in_an_autograd_function(device):
    class Double(torch.autograd.Function):
        forward = backward = staticmethod(lambda _, x: add(x.contiguous(), x.contiguous()))

    x = torch.ones(4, device=device, requires_grad=True)
    Double.apply(x).sum().backward()
    assert x.grad.tolist() == [2] * 4


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.zeros(4, device="meta"),
        lambda: torch.zeros(4).to_sparse(),
        lambda: torch.zeros(4, dtype=torch.complex64),
        lambda: torch.zeros(1).expand(4),
        lambda: torch.zeros(5),
        lambda: torch._efficientzerotensor(4),
        pytest.param(lambda: torch.zeros(4, device="cuda"), marks=needs_gpu),
    ],
)
def test_a_bad_tensor_is_named(make):
    with pytest.raises(tilewright.ArgumentError, match="`B`"):
        add(torch.zeros(4), make())


def test_a_lazily_negated_view_is_refused():
    view = torch.tensor([1j]).conj().imag
    with pytest.raises(tilewright.ArgumentError, match=r"`B`.*resolve_neg"):
        add(torch.zeros(1), view)


@needs_gpu
def test_a_launch_joins_the_current_stream():
    x = torch.zeros(1 << 20, device="cuda")
    add(x, x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        x.fill_(1)
        assert add(x, x).min().item() == 2


@needs_gpu
def test_the_gpus_clock_times_a_launch(recwarn):
    x = torch.zeros(1 << 20, device="cuda")
    low, high = tilewright.profiler.do_bench(lambda: add(x, x), warmup=1, rep=5, quantiles=[0.1, 0.9])
    assert 0 < low <= high and not recwarn.list
