"""Past each limit of docs/limits.md, a refusal that names it."""

import functools
import itertools
import textwrap

import numpy as np
import pytest
from programs import defined

import tilewright
import tilewright.language as T
import tilewright.triton as triton
import tilewright.triton.language as tl

HEAD = """
@T.macro
def deeper(X):
    if X[0] > 0:
        deeper(X)

@T.prim_func
def kernel(X: T.Tensor((1024,)), n: T.int32):
    with T.Kernel(1, threads=64):
"""
PAST_LIMITS = {
    "more than 250000 operations": "for k in itertools.count():\n    X[0] = 1",
    "more than 10000 statements": "for k in [*range(10001)]:\n    X[k % 1024] = 1",
    "nested more than 100 deep": "deeper(X)",
    "2\\^31 iterations or more": "for i, j in T.Parallel(10**6, 10**6):\n    X[i] = j",
    "too large for any chip": "T.clear(T.alloc_shared((2**16, 2**15), 'int8'))",
    "512 KB that one thread can have": "a = T.alloc_local((10**8,), 'float32')\nT.clear(a)\nX[0] = a[n]",
    "more than 32 times what L0C holds": (
        "a, c = T.alloc_shared((2048, 2048), 'float16'), T.alloc_fragment((2048, 2048), 'float32')\n"
        "T.clear(a)\nT.gemm(a, a, c, clear_accum=True)\nX[0] = c[0, 0]"
    ),
}


def kernel_of(body):
    return defined(HEAD + textwrap.indent(body, " " * 8) + "\n", T=T, itertools=itertools, functools=functools)


@pytest.mark.parametrize("message", PAST_LIMITS)
def test_a_kernel_past_a_limit_is_refused_at_its_line(message):
    with pytest.raises(tilewright.KernelError, match=message) as caught:
        tilewright.compile(kernel_of(PAST_LIMITS[message]), target="ascend-a2")
    assert caught.value.file.startswith("<program") and caught.value.line > 2


def test_what_would_take_too_much_memory_is_refused():
    function = kernel_of("a = T.alloc_shared((2**15, 2**15), 'float32')\nT.clear(a)\nX[0] = a[n, n]")
    with pytest.raises(tilewright.TilewrightError, match="more than 1024 MB"):
        tilewright.compile(function, target="reference")(np.zeros(1024, np.float32), 0)


def test_a_long_loop_is_not_unrolled_though_the_author_asks():
    def pragmas(trips):
        function = kernel_of(f"for k in T.unroll({trips}):\n    X[k % 1024] += 1")
        return tilewright.compile(function, target="cuda").get_kernel_source().count("#pragma unroll")

    assert pragmas(4096) == pragmas(4097) + 1


def test_a_value_that_doubles_at_each_step_stays_small():
    function = kernel_of("X[0] = functools.reduce(lambda a, _: a * a + a, range(200), X[0])")
    assert len(tilewright.compile(function, target="cuda").get_kernel_source()) < 200_000


@triton.jit
def sorts(X, SIZE: tl.constexpr):
    lanes = tl.arange(0, SIZE)
    tl.store(X + lanes, tl.sort(tl.load(X + lanes)))


@pytest.mark.targets("a2")
def test_thousands_of_vector_instructions_in_a_row_are_within_the_limits(launch, random):
    x = random.normal(size=512).astype(np.float32)
    wanted = np.sort(x)
    launch(sorts, (1,), x, 512)
    np.testing.assert_array_equal(x, wanted)
    with pytest.raises(tilewright.KernelError, match="more than 1048576 elements"):
        launch(sorts, (1,), x, 2**21)


def test_a_copy_is_waited_for_however_many_statements_miss_it_first(run, random):
    rows = 24

    @T.prim_func
    def kernel(X: T.Tensor((rows, 64), "float32"), Y: T.Tensor((rows, 64), "float32")):
        with T.Kernel(1, threads=64):
            s = T.alloc_shared((rows, 64), "float32")
            for row in [*range(rows)]:
                T.copy(X[row, :], s[row, :])
            for row in [*reversed(range(rows))]:
                T.copy(s[row, :], Y[rows - 1 - row, :])

    x = random.standard_normal((rows, 64), np.float32)
    np.testing.assert_array_equal(run(kernel, x, out_idx=1), x[::-1])
