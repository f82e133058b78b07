"""Compiling and calling, with NumPy arrays."""

import gc
import weakref

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright
import tilewright.language as T
from tilewright import ArgumentError


def scaled(n, factor, dtype="float32"):
    @T.prim_func
    def scale(X: T.Tensor((n,), dtype), Y: T.Tensor((n,), dtype)):
        with T.Kernel(1):
            for i in T.Parallel(n):
                Y[i] = X[i] * factor

    return scale


@tilewright.jit(target="reference")
def shift(X, amount: T.float32, block=4):
    M, N = T.const("M, N")
    X: T.Tensor((M, N), "float32")
    Y = T.empty((M, N), "float32")
    with T.Kernel(M, T.ceildiv(N, block)) as (i, b):
        for j in T.Parallel(block):
            Y[i, b * block + j] = X[i, b * block + j] + amount
    return Y


def test_a_lazy_function_keeps_a_kernel_for_each_distinct_argument():
    build = tilewright.jit(out_idx=-1, target="reference")(scaled)
    assert build(4, 2) is build(4, 2)
    assert build(4, 0.0) is not build(4, -0.0)
    assert build(4, 1) is build(4, 1.0), "these two are captured apart, and come to the same IR"
    assert np.signbit(build(4, -0.0)(np.ones(4, np.float32))).all()


def test_an_eager_function_compiles_for_each_shape_but_not_for_each_scalar():
    x = np.ones((2, 5), np.float32)
    assert_array_equal(shift(x, 2), x + 2)
    assert_array_equal(shift(amount=0.5, X=x, block=2), x + 0.5)
    assert shift.compile(x, 1) is shift.compile(x, 2) is not shift.compile(x[:1], 1)
    assert_array_equal(shift.compile(M=2, N=5)(x, 3), x + 3)


def test_run_time_sizes_and_strides_take_any_view():
    @tilewright.jit(target="reference")
    def dense(X):
        m, n, row, column = T.dynamic("m, n, row, column")
        X: T.StridedTensor((m, n), (row, column), "int32")
        Y = T.empty((m * n,), "int32")
        with T.Kernel(m) as i:
            for j in T.serial(n):
                Y[i * n + j] = X[i, j]
        return Y

    x = np.arange(48, dtype=np.int32).reshape(6, 8)
    views = [x, x[1:, 3:], x.T, x[::2, ::3], x[:0], np.broadcast_to(x[0], (3, 8))]
    for view in views:
        assert_array_equal(dense(view), view.ravel())
    assert len({dense.compile(view) for view in views}) == 1


@pytest.mark.parametrize("dtype", ["int8", "uint64", "float16", "bfloat16", "float8_e4m3fn", "float64"])
def test_outputs_have_the_declared_type(dtype):
    x = np.arange(4).astype(getattr(ml_dtypes, dtype, dtype))
    y = tilewright.compile(scaled(4, 2, dtype), out_idx=[1], target="reference")(x)
    assert y.dtype == x.dtype and y.tolist() == [0, 2, 4, 6]


def test_an_offset_view_is_written_in_place(run):
    memory = np.ones(200, np.float32)
    run(scaled(64, 3), memory[1:65], memory[99:163])
    assert_array_equal(np.flatnonzero(memory == 3), np.arange(99, 163))


def test_an_axis_longer_than_32_bits_can_count():
    @tilewright.jit(target="reference")
    def mark(X):
        N = T.const("N")
        X: T.Tensor((N,), "uint8")
        with T.Kernel(T.ceildiv(N, 2**30)) as b:
            at = b * 2**30 + 1
            X[at] = b + 1

    x = np.zeros(2**31 + 2, np.uint8)  # pages that are not touched take no memory
    mark(x)
    assert x[1 :: 2**30].tolist() == [1, 2, 3]


def test_a_kernel_may_be_a_method():
    class Layer:
        factor = 5

        @tilewright.jit(target="reference")
        def apply(self, X: T.Tensor((2,), "int32")):
            with T.Kernel(2) as i:
                X[i] *= self.factor

    x = np.int32([1, 2])
    Layer().apply(x)
    assert x.tolist() == [5, 10]


def test_lowering_gives_the_same_source_each_time_and_keeps_names():
    source = tilewright.lower(scaled(64, 2), target="cuda").kernel_source
    assert source == tilewright.jit(target="cuda")(scaled).get_kernel_source(64, 2)
    assert "Y[" in source and "#include" not in source


def test_kernels_compile_on_many_threads():
    kernels = tilewright.jit(out_idx=1, target="reference")(scaled).par_compile([(2, k) for k in range(16)])
    assert [kernel(np.ones(2, np.float32))[0] for kernel in kernels] == list(range(16))


def test_a_launch_keeps_no_argument_alive():
    x = np.ones((2, 2), np.float32)
    watched = [weakref.ref(x), weakref.ref(shift(x, 1))]
    del x
    gc.collect()
    assert [each() for each in watched] == [None, None]


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("y", "problem"),
    [
        (np.zeros((8, 1), np.float32), "rank"),
        (np.zeros(7, np.float32), "7"),
        (np.zeros(8, np.float64), "float64"),
        (np.zeros(8, np.complex64), "dtype"),
        (np.zeros(8, ">f4"), "byte order"),
        (np.zeros(16, np.float32)[::2], "stride"),
        (np.zeros(8, np.float32)[::-1], "stride"),
        (np.zeros(8, "f4,u1")["f0"], "stride"),
        (np.zeros(33, np.uint8)[1:].view(np.float32), "address"),
        (read_only(np.zeros(8, np.float32)), "read-only"),
        ([0.0] * 8, "list"),
        (1.5, "tensor"),
        (None, "missing"),
    ],
)
def test_a_bad_tensor_is_named(y, problem):
    kernel = tilewright.compile(scaled(8, 2), target="reference")
    with pytest.raises(ArgumentError) as caught:
        kernel(np.zeros(8, np.float32), y)
    assert "argument `Y`" in caught.value.cause and problem in caught.value.cause
    assert caught.value.file == __file__


X = np.zeros((2, 2), np.float32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: shift(X[0], 1), "argument `X` has rank 1"),
        (lambda: shift("x", 1), "argument `X`, which gives `M`, is a str"),
        (lambda: shift(X), "argument `amount`.* is missing"),
        (lambda: shift(X, X), "argument `amount`"),
        (lambda: shift(X, 1, 2, 3), "takes 3 arguments, not 4"),
        (lambda: shift(X, 1, X=X), "`X` is given twice"),
        (lambda: shift(X, 1, blocks=2), "no parameter or T.const called `blocks`"),
        (lambda: shift(X, 1, block=X), "cannot be a compile-time argument"),
        (lambda: shift.compile(X)(X), r"takes \(X, amount\)"),
        (lambda: tilewright.compile(scaled), "a function cannot be compiled"),
        (lambda: tilewright.compile(scaled(2, 2), out_idx=2), "`out_idx` 2 is not a tensor"),
        (lambda: tilewright.compile(shift.get_tir(X), out_idx=0), "for kernels that return nothing"),
        (lambda: tilewright.compile(scaled(2, 2), target="metal"), 'no target "metal"'),
        (lambda: tilewright.compile(scaled(2, 2), pass_configs={"tl.fast": True}), 'no pass config "tl.fast"'),
    ],
)
def test_a_bad_call(call, message):
    with pytest.raises(ArgumentError, match=message):
        call()


def test_a_factory_that_returns_nothing():
    with pytest.raises(tilewright.KernelError, match=r"returns no @T.prim_func"):
        tilewright.jit(lambda: None)()


@pytest.mark.parametrize("target", ["cuda", "ascend-a2"])
def test_a_missing_host_compiler_says_what_to_install(monkeypatch, tmp_path, target):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CXX", raising=False)
    with pytest.raises(tilewright.SetupError, match=r"(?i)install"):
        tilewright.compile(scaled(24, 1.375), out_idx=1, target=target)(np.zeros(24, np.float32))


@pytest.mark.skipif(tilewright.gpu_count() > 0, reason="there is a driver")
def test_a_missing_driver_says_what_to_install():
    with pytest.raises(tilewright.SetupError, match=r"(?i)install"):
        tilewright.DeviceArray(X)
