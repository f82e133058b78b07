"""What reaches below tiles: the author's own source, products warp by warp, addresses and the grid's barrier."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright
import tilewright.language as T
from tilewright.intrinsics import INT4TensorCoreIntrinEmitter, TensorCoreIntrinEmitter

pytestmark = pytest.mark.targets("reference", "sm_90", "gpu")

SOURCE = """
template <class T> __device__ void scale(const T *from, T *to, int count, float by) {
    for (int i = 0; i < count; i++)
        to[i] = from[i] * by;
}
__device__ int triple(int x) { return 3 * x; }
"""


@T.prim_func
def calls_source(X: T.Tensor((64, 4), "float16"), Y: T.Tensor((64, 4), "float16"), Z: T.Tensor((64,), "int32")):
    with T.Kernel(1, threads=64):
        T.import_source(SOURCE)
        tile, mine = T.alloc_shared((64, 4), "float16"), T.alloc_local(4, "float16")
        thread = T.get_thread_binding()
        T.copy(X, tile)
        T.call_extern("handle", "scale", T.address_of(tile[63 - thread, 0]), T.access_ptr(mine, "w"), 4, 0.5)
        for i in T.serial(4):
            Y[thread, i] = mine[i]
        for i in T.Parallel(64):
            Z[i] = T.call_extern("int32", "triple", i) + 1


@pytest.mark.targets("sm_90", "gpu")
def test_a_kernel_calls_its_authors_source(run, random):
    x = random.integers(0, 99, (64, 4)).astype(np.float16)
    y, z = run(calls_source, x, out_idx=[1, 2])
    assert_array_equal(y, x[::-1] / 2)
    assert_array_equal(z, 3 * np.arange(64) + 1)


@pytest.mark.targets("sm_90")
def test_source_is_kept_once_and_whole(run):
    @T.prim_func
    def main(Y: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=32, prelude="#define N 12"):
            for text in ("#undef N", "#define N 1", *["__device__ int n() { return N; }"] * 2):
                T.import_source(text)
            Y[0] = T.call_extern("int32", "n")

    assert run(main, out_idx=0) == 1


@pytest.mark.targets("reference", "950")
def test_only_cuda_runs_source(run):
    with pytest.raises(tilewright.TilewrightError, match=r"(?s)test_by_hand.py:\d+: .*CUDA"):
        run(calls_source, np.zeros((64, 4), np.float16), out_idx=[1, 2])


@pytest.mark.targets("sm_90", "gpu")
def test_inline_ptx_needs_a_gpu(run):
    source = '__device__ int ones(int x) { asm("popc.b32 %0, %0;" : "+r"(x)); return x; }'

    @T.prim_func
    def main(Y: T.Tensor((32,), "int32")):
        with T.Kernel(1, threads=32, prelude=source):
            Y[T.get_thread_binding()] = T.call_extern("int32", "ones", T.get_thread_binding())

    if run.name == "gpu":
        assert_array_equal(run(main, out_idx=0), [i.bit_count() for i in range(32)])
    else:
        with pytest.raises(tilewright.TilewrightError, match="simulator"):
            run(main, np.zeros(32, np.int32))


def multiplies_by_hand(emitter, dtype, wide, is_transposed):
    warps = emitter(dtype, dtype, wide, False, is_transposed, 2, 2, 16, 32, 64)

    @T.prim_func
    def main(A: T.Tensor((32, 64), dtype), B: T.Tensor((64, 64), dtype), C: T.Tensor((32, 64), wide)):
        with T.Kernel(1, threads=warps.threads):
            a, b = T.alloc_shared((32, 64), dtype), T.alloc_shared((64, 64), dtype)
            a_part = T.alloc_local(warps.warp_rows * warps.local_size_a, dtype)
            b_part = T.alloc_local(warps.warp_cols * warps.local_size_b, dtype)
            total = T.alloc_local(warps.warp_rows * warps.warp_cols * warps.local_size_out, wide)
            T.copy(A, a)
            T.copy(B, b)
            T.clear(total)
            for k in T.serial(64 // warps.micro_size_k):
                warps.ldmatrix_a(a_part, a, k)
                warps.ldmatrix_b(b_part, b, k)
                warps.mma(a_part, b_part, total)
            warps.stmatrix(total, C)

    return main


@pytest.mark.parametrize(("dtype", "wide", "is_transposed"), [("float16", "float32", False), ("int8", "int32", True)])
def test_warps_multiply_by_hand(run, random, dtype, wide, is_transposed):
    main = multiplies_by_hand(TensorCoreIntrinEmitter, dtype, wide, is_transposed)
    a, b = random.integers(-4, 5, (32, 64)), random.integers(-4, 5, (64, 64))
    assert_array_equal(run(main, a.astype(dtype), b.astype(dtype), out_idx=2), a @ (b.T if is_transposed else b))


def test_warps_multiply_four_bit_integers_by_hand(run, random):
    main = multiplies_by_hand(INT4TensorCoreIntrinEmitter, "int8", "int32", True)
    a, b = random.integers(-8, 8, (32, 128)), random.integers(-8, 8, (64, 128))
    pairs = [(each[:, ::2] & 15 | each[:, 1::2] << 4).astype(np.int8) for each in (a, b)]
    assert_array_equal(run(main, *pairs, out_idx=2), a @ b.T)


@pytest.mark.parametrize(("threads", "axis"), [((16, 4), 0), ((4, 32), 1), ((6, 8), 0)])
def test_threads_reduce_along_one_of_their_axes(run, random, threads, axis):
    @T.prim_func
    def main(X: T.Tensor((*threads, 4), "int8"), Y: T.Tensor((threads[1 - axis],), "int32")):
        with T.Kernel(1, threads=threads):
            place = T.get_thread_binding(0), T.get_thread_binding(1)
            four, mine, total = T.alloc_local(4, "int8"), T.alloc_local(1, "int32"), T.alloc_local(1, "int32")
            for i in T.vectorized(4):
                four[i] = X[place[0], place[1], i]
            T.clear(mine)
            T.dp4a(four[0], four[0], mine[0])
            with T.attr(T.comm_reducer(lambda x, y: x + y, [T.int32(0)]), "reduce_scope", 0):
                T.evaluate(T.tvm_thread_allreduce(T.uint32(1), mine[0], True, total[0], place[axis], dtype="handle"))
            if place[axis] == 3:
                Y[place[1 - axis]] = total[0]

    x = random.integers(-128, 128, (*threads, 4))
    assert_array_equal(run(main, x.astype(np.int8), out_idx=1), (x * x).sum((axis, 2)))


def place(run, array):
    return tilewright.DeviceArray(array) if run.name == "gpu" else array


def table_of(*arrays):
    interfaces = [getattr(each, "__cuda_array_interface__", None) or each.__array_interface__ for each in arrays]
    return np.array([each["data"][0] for each in interfaces], np.int64)


def test_a_table_holds_the_addresses_of_tensors(run, random):
    @T.prim_func
    def main(From: T.Tensor((2,), T.ptr), To: T.Tensor((2,), T.ptr)):
        with T.Kernel(2) as block:
            source = T.make_tensor(From[block], (6, 16), "float32")
            target = T.make_tensor(To[1 - block], (8, 16), "float32")
            tile = T.alloc_shared((8, 16), "float32")
            T.copy(source[0, 0], tile)
            T.copy(tile, target)

    arrays = [random.random((rows, 16), np.float32) for rows in (6, 6, 8, 8)]
    placed = [place(run, each) for each in arrays]
    run(main, table_of(*placed[:2]), table_of(*placed[2:]))
    results = [each.numpy() if run.name == "gpu" else each for each in placed[2:]]
    assert_array_equal(results, np.pad(arrays[1::-1], ((0, 0), (0, 2), (0, 0))))


def passes_rows_round(blocks):
    @T.prim_func
    def main(X: T.Tensor((blocks, 64), "int32")):
        with T.Kernel(blocks, threads=64) as block:
            row = T.alloc_fragment(64, "int32")
            for _ in T.serial(2):
                T.copy(X[(block + 1) % blocks, :], row)
                T.sync_grid()
                for i in T.Parallel(64):
                    X[block, 63 - i] = row[i] + block
                T.sync_grid()

    return main


def test_blocks_wait_for_each_other(run, random):
    x = random.integers(0, 99, (3, 64), np.int32)
    expected = x.copy()
    for _ in range(2):
        expected = np.roll(expected, -1, 0)[:, ::-1] + np.arange(3)[:, None]
    run(passes_rows_round(3), x)
    assert_array_equal(x, expected)


@pytest.mark.targets("sm_90", "gpu")
def test_blocks_that_cannot_all_be_resident_are_refused(run):
    with pytest.raises(tilewright.TilewrightError, match="at once"):
        run(passes_rows_round(10000), np.zeros((10000, 64), np.int32))


@pytest.mark.parametrize("by_one_thread", [False, True])
def test_a_block_waits_for_the_flag_of_the_one_before(run, by_one_thread):
    @T.prim_func
    def main(Flags: T.Tensor((4,), "int32"), Y: T.Tensor((5, 128), "int32")):
        with T.Kernel(3, threads=128) as block:
            acts = T.get_thread_binding() == 0 if by_one_thread else True
            if acts:
                seen = T.alloc_var("int32", 0)
                while seen == 0:
                    seen = T.atomic_load(Flags[block], memory_order="acquire")
            T.sync_threads()
            for i in T.Parallel(128):
                Y[block + 1, i] = Y[block, 127 - i] + i
            T.sync_threads()
            if acts:
                T.atomic_store(Flags[block + 1], 7, memory_order="release")

    flags, y = np.int32([1, 0, 0, 0]), np.zeros((5, 128), np.int32)
    run(main, flags, y)
    assert_array_equal(flags, [1, 7, 7, 7])
    assert_array_equal(y[3], 127 + np.arange(128))


def test_an_address_may_lead_into_a_parameter(run):
    @T.prim_func
    def main(Table: T.Tensor((1,), T.ptr), X: T.Tensor((128,), "int32"), Y: T.Tensor((128,), "int32")):
        with T.Kernel(1):
            alias = T.make_tensor(Table[0], (128,), "int32")
            for i in T.Parallel(128):
                alias[i] = i
            for i in T.Parallel(128):
                Y[i] = X[127 - i]

    x = place(run, np.zeros(128, np.int32))
    assert_array_equal(run(main, table_of(x), x, out_idx=2), np.arange(128)[::-1])
