"""Each thing that capture refuses. The error must give the cause, this file and the line at fault."""

import linecache

import pytest

import tilewright
import tilewright.language as T

# Each runs on one line of a kernel, beside the names that `test_statement` sets up.
STATEMENTS = {
    # Names and syntax
    "T.cpoy(A, s)": "no T.cpoy",
    "A[0, 0] = nowhere": "'nowhere' is not defined",
    "A[0, 0] = (x := 1)": "cannot contain `:=`",
    "yield 1": "cannot contain `yield`",
    "try: pass\n        finally: pass": "cannot contain `try`",
    "for i in range(4): pass\n        else: pass": "cannot have an `else`",
    "while True: pass": "never ends",
    "if n > 0: return": "`return` cannot be inside a run-time",
    "if n > 0: raise ValueError": "`raise` cannot be inside a run-time",
    "x = [i for i in T.serial(4)]": "must be a `for` statement",
    "for i in T.Parallel(4): break": "have no order, so `break`",
    "T.loop_break()": "outside any loop",
    "for i in range(4): zero += 1": "carries nothing to the next iteration",
    "x = n > 0 and T.atomic_add(A[0, 0], 1, return_prev=True)": "with effects is used under",
    "x = max(n, 1)": "known only when the kernel runs",
    "for x in s: pass": "cannot be iterated over",
    "if s: pass": "neither true nor false",
    # Numbers
    "x = n / 2": "`/` on two integers",
    "x = n // 0": "divides an integer by zero",
    "x = A[0, 0] << 1": "takes integers, not float32",
    "x = n + 2**64": "does not fit in 64 bits",
    "x = s + 1": "stands where one number is needed",
    "A[0, 0] = None": "None stands where a number is needed",
    "A[0, 0] = {}": "cannot use a Python dict",
    "x = T.cast(n, 'float17')": 'a dtype cannot be "float17"',
    "x = T.reinterpret(n, 'float16')": "cannot be read as a float16",
    "x = T.round(1.5, 'up')": "`rounding_mode` cannot be",
    # Buffers
    "x = A[0.5, 0]": "an index must be an integer",
    "x = A[0, 0, 0]": "has 2 axes, but is given 3",
    "x = A[::2, 0]": "cannot have a step",
    "x = A[4:2, 0]": "slice on axis 0 of `A` is empty",
    "s[0] = 1": "assigned to a slice of `s`",
    "x = T.alloc_var('int32')[1]": "its only index is 0",
    "T.alloc_shared((n, 4), 'float32')": "shape known at compile time",
    "T.alloc_shared((0, 4), 'float32')": "is empty",
    "T.alloc_shared((-1, 4), 'float32')": "negative extent -1",
    "T.alloc_shared((2**20, 2**20), 'float32')": "too large for any chip",
    "T.alloc_shared((2,) * 9, 'float32')": "from 0 to 8 items, not 9",
    "T.alloc_buffer((4,), 'float32', 'ub')": "cannot allocate ub memory",
    "for i in T.Parallel(4): T.alloc_shared((4,), 'float32')": "cannot be allocated inside T.Parallel",
    "T.empty((4,), 'float32')": "cannot be declared inside a kernel",
    "T.reshape(s, (3, 5))": "cannot be seen as (3, 5) of float32",
    "T.reshape(s[0, :], (4, 4))": "must be a whole buffer",
    "T.view(s, dtype='int16')": "cannot be seen as (8, 16) of int16",
    "T.annotate_safe_value({s: 1})": "for a tensor in global memory",
    # Loops and launches
    "for i in range(0, 4, 0): pass": "step cannot be zero",
    "for i in T.Parallel(-4): pass": "negative extent -4",
    "for i in T.Pipelined(4, num_stages=n): pass": "`num_stages` must be an integer known at compile time",
    "for i in T.Parallel(4, coalesced_width=0): pass": "`coalesced_width` must be from 1",
    "with T.Kernel(1): pass": "cannot start inside another",
    "T.barrier_all()": "belongs to the Ascend dialect",
    "T.use_swizzle(4, order='diagonal')": "`order` cannot be",
    # Tile operations
    "T.copy(s, f)": "(8, 16) of `s` does not fit (8, 8) of `f`",
    "T.copy(1, f)": "must be a buffer or part of one",
    "T.transpose(row, row)": "its source has 1",
    "T.gemm(s, s, f)": "does not give `f` (8, 8)",
    "T.gemm(row, s, f)": "`row` (8) is not a matrix",
    "T.gemm(s, s, f, transpose_B=True, policy='diagonal')": "`policy` cannot be",
    "T.gemm(s[4:12, :], s, f, transpose_B=True)": "reaches beyond axis 0 of `s`",
    "for i in T.Parallel(4): T.gemm(f, f, f)": "a gemm needs all threads",
    "for i in T.Parallel(4): T.reduce_sum(f, row)": "a reduction needs all threads",
    "T.reduce_sum(s, row, dim=0)": "along axis 0 does not give `row`",
    "T.reduce_sum(s, row, dim=2)": "`dim` must be from -2 to 1",
    "T.reduce_bitor(s, row)": "needs integers",
    "T.reduce_sum(T.alloc_local((8, 8), 'float32'), row)": "private to each thread",
    "T.cumsum(s, f)": "scanning `s`",
    "T.atomic_add(f[0, 0], 1)": "needs global or shared memory",
    "T.atomic_or(A[0, 0], 1)": "no atomic or on float32",
    "T.atomic_add(A[0, 0], f, return_prev=True)": "needs one element",
    "T.atomic_add(A[0, 0], 1, memory_order='strict')": '`memory_order` cannot be "strict"',
    "T.atomic_add(A, 1, memory_order='release')": "needs one element",
    "T.atomic_store(s[0, 0], 1)": "orders or stores needs a tensor",
    "T.atomic_addx2(A[0, 0], T.alloc_var('float32'))": "is one number, not 2",
    "T.reducer_update(row[0], 1)": "`row` is not a reducer",
    "T.reducer_update(T.alloc_reducer((4,), 'float32'), 1)": "one element at a time",
    "T.alloc_reducer((4,), 'float32', op='bitand')": "needs integers",
    # Layouts
    "T.annotate_layout({f: 3})": "is not a layout",
    "T.Fragment((8,))": "names no threads",
    "T.annotate_layout({f: T.Layout((8, 8), lambda i, j: (i, j))})": "is a fragment buffer",
    "T.annotate_layout({s: T.Layout((8, 8), lambda i, j: (i, j))})": "for the shape (8, 8), but `s` has (8, 16)",
    "T.annotate_layout({s: lambda i, j: (i, j // 2)})": "loses element (0, 1): it and (0, 0) both go to offset 0",
    "T.annotate_layout({s: lambda i, j: i * 16 + j + n})": "arithmetic on its coordinates and on constants",
    "T.annotate_layout({s: lambda i, j: 8 // i})": "a layout divides by 0",
    "T.annotate_layout({A: lambda i, j: (i // 2, j)})": "loses element (1, 0)",
    "x = A[0, 0]; T.annotate_layout({A: lambda i, j: (j, i)})": "after it has been used",
    "T.annotate_layout({f: T.Fragment((8, 8), lambda i, j: (i, j % 4))})": "and (0, 0) both go to thread 0, slot 0",
    "T.annotate_layout({row: T.Fragment((8,), lambda i: (i * 32, 0))})": "loses element (4): it goes to thread 128",
    "T.annotate_layout({row: T.Fragment((8,), lambda i, r: (i, r), replicate=2)})": "doubles element (0)",
    "for i in T.Parallel(8, loop_layout=T.Fragment((8,), lambda i: (i // 2, 0))): pass": "loses element (1)",
    "for i in T.Parallel(8, loop_layout=T.Layout((8,), lambda i: i)): pass": "give each iteration a thread",
}

TEMPLATE = """\
import tilewright.language as T
@T.prim_func
def main(A: T.Tensor((4096, 4096), "float32"), n: T.int32):
    with T.Kernel(1):
        s, f = T.alloc_shared((8, 16), "float32"), T.alloc_fragment((8, 8), "float32")
        row, zero = T.alloc_fragment((8,), "float32"), 0
        {}
"""


A2_STATEMENTS = {
    "T.tile.add(u, u, T.alloc_ub((16,), 'float32'))": "(16) of `tile` has too few elements for (8, 16) of `u`",
    "T.tile.add(u, u, T.alloc_ub((8, 1), 'float32'))": "has too few elements",
    "T.tile.exp(u, u[0, :])": "has too few elements",
    "T.tile.cast(u, u, 'CAST_NONE', 129)": "more than the elements of `u`",
    "T.tile.cast(u, u, 'CAST_UP', 8)": 'mode cannot be "CAST_UP"',
    "T.tile.compare(u, u, 0, 'EQ')": "`u` cannot be a mask",
    "T.tile.init_sort_buf(u)": "no T.tile.init_sort_buf",
    "T.copy(u, a)": "does not fit (16, 16) of `a`",
    "T.reinterpretcast(c, u, 'float')": "cannot be seen as (16, 16) of float32",
    "T.copy(c[vid * 8, 0], u); T.wait_cross_flag(0)": "is in the Cube core's memory",
    "with T.Scope('C'): T.tile.fill(u, 0)": "is in the Vector core's memory",
    "if u[0, 0] > vid: T.gemm_v0(a, a, c); T.tile.fill(u, 0)": "the Cube core needs this line",
    "T.copy(c, A[0, 0]); T.copy(A[0, 0], a); T.copy(c, A[0, 0]); T.copy(A[vid, 0], u)": "cannot be paired",
    "with T.Scope('V'): T.set_flag('m', 'fix', 0)": "a pipe that the Vector core does not have",
    "T.set_flag('v', 'v', 0)": "from one pipe to another",
    "T.set_flag('v', 'mte4', 0)": 'a pipe cannot be "mte4"',
    "T.set_flag('v', 'mte3', -1)": "a flag's id must be from 0",
    "T.set_cross_flag('V', 0, mode=3)": "a flag's mode cannot be",
    "T.set_cross_flag('V', vid, mode=0)": "must be known at compile time",
    "T.printf('%d and %d', vid)": "`%d` in this format has no value",
    "T.printf('%d', vid, cid)": "has 1 places, but is given 2 values",
    "T.annotate_address({A: 0})": "is for tiles on the chip",
    "v = T.alloc_ub(8, 'int32'); T.annotate_address({u: 0, v: 32}); T.tile.clear(u); A[0, 0] = v[0]": "only by sharing",
    "v = T.alloc_ub(8, 'int32'); T.annotate_address({u: 0, v: 32}); T.clear(v); T.clear(u); A[0, 0] = v[0]": "sharing",
    "T.shmem_put_nbi(A, A, 1, 0)": "between devices",
}

A2_TEMPLATE = """\
import tilewright.language as T
@T.prim_func
def main(A: T.Tensor((64, 64), "float16")):
    with T.Kernel(1, is_npu=True) as (cid, vid):
        a, c = T.alloc_L1((16, 16), "float16"), T.alloc_L0C((16, 16), "float32")
        u = T.alloc_ub((8, 16), "float32")
        {}
"""

STATEMENTS_950 = {
    "T.dual_copy(c, u[0:4, :])": "(4, 16) of `u` is not half of (16, 16) of `c`",
    "T.dual_copy(A[0:16, 0:16], a)": "between a tile in the UB of two Vector cores and another memory",
    "T.dual_copy(c, u); T.gemm(a, a, c, clear_accum=u[0, 0] > 0)": "differs between the Vector cores",
    "T.copy(A[0, 0:5], u[0, 0:5], data_select=True)": "needs a padding that is set on every path",
    "T.copy(A[0, 0:5], u[0, 0:5], data_select=True, pad_value=0)": "exclude each other",
    "T.set_atomic('mul')": 'an atomic mode cannot be "mul"',
    "T.get_thread_binding()": "threads only in a T.SimtVF",
    "with T.SimdVF(), T.SimtVF(): pass": "cannot be inside another",
    "T.ascend_sync_inter_wait('PIPE_FIX', 0)": "without having arrived",
    "T.ascend_get_buf('PIPE_V', 32)": "a mutex's id must be from 0 to 31",
    "T.ascend_set_flag('V_V', 0)": "from one pipe to another",
    "with T.SimdVF(), T.Stage(1): pass": "cannot be inside a vector function",
    "with T.Stage(-1): pass": "the stage must be from 0",
    "with T.Task(latency=3, ii=4): pass": "`ii` cannot be 4",
    "T.annotate_buffer_versions({u: 2, T.view(u, 128): 3})": "is given 2 versions, and also 3",
    "T.annotate_buffer_versions({u: (2, 'sundial')})": "a mode of versions cannot be",
    "T.assume_no_conflict(u, level=0)": "with these loops around it, must be from -1 to -1",
    "T.assume_conflict(u, c, group='g')": "names one region",
    "T.set_hf32_mode('up')": "an HF32 mode cannot be",
    "T.alloc_shared(7, 'float4_e2m1fn')": "are not whole bytes",
    "u[0, 0] = T.alloc_shared(8, 'float4_e2m1fn')[0]": "holds four-bit floats",
    "T.gemm_blockscaled(a, a, c, u, u)": "takes 8-bit or 4-bit floats",
    "x, s = T.alloc_l1((16, 64), 'float8_e5m2'), T.alloc_l1((16, 1), 'int8'); T.gemm_blockscaled(x, x, c, s, s)": "few",
    "T.simd.vld(A[0, 0])": "SIMD code cannot reach `A`",
    "T.simd.vld(u[0, 0], 'SIDEWAYS')": 'a distribution cannot be "SIDEWAYS"',
    "T.simd.vadd(1.0, 2.0)": "must be a register",
    "T.simd.vabs(T.simd.vld(u[0, 0]), True)": "a mask must be a predicate",
    "T.simd.vabs(T.simd.vdup(1, 'int32', mode='MODE_MERGING'))": "must be assigned to a mutable register",
    "r = T.simd.vld(u[0, 0]); T.simd.vmula(r, r, r)": "must be mutable",
    "r = T.simd.alloc_var('int32'); r = T.simd.vld(u[0, 0])": "holds a register of int32",
    "p = T.simd.make_ubuf_ptr(u[0, 0], 'float32'); p = 1": "a pointer stays within its tile",
}

TEMPLATE_950 = """\
import tilewright.ascend.language as T
@T.prim_func
def main(A: T.Tensor((64, 64), "float16")):
    with T.Kernel(1):
        a, c = T.alloc_l1((16, 16), "float16"), T.alloc_l0c((16, 16), "float32")
        u = T.alloc_shared((8, 16), "float32")
        {}
"""

DIALECTS = {"gpu": (TEMPLATE, STATEMENTS), "a2": (A2_TEMPLATE, A2_STATEMENTS), "950": (TEMPLATE_950, STATEMENTS_950)}


@pytest.mark.parametrize(("dialect", "statement"), [(name, line) for name in DIALECTS for line in DIALECTS[name][1]])
def test_statement(tmp_path, dialect, statement):
    path, (template, causes) = tmp_path / "kernel.py", DIALECTS[dialect]
    path.write_text(template.format(statement))
    with pytest.raises(tilewright.KernelError) as caught:
        exec(compile(path.read_text(), path, "exec"), {})
    assert causes[statement] in caught.value.cause
    assert str(caught.value).startswith(f"{path}:7: ")
    assert statement.splitlines()[0] in str(caught.value)


Vector = T.Tensor((8,), "int32")


def name_used_after_its_block(A: Vector):
    with T.Kernel(1):
        if A[0] > 0:
            x = A[1]
        A[2] = x  # `x`, made on line


def constant_changed_in_a_branch(A: Vector):
    with T.Kernel(1):
        x = 1
        if A[0] > 0:
            x = 2
        A[2] = x  # changed in a run-time loop or branch


def constant_changed_alike_in_two_branches(A: Vector):
    with T.Kernel(1):
        x = 1
        if A[0] > 0:
            x = 2
        if A[1] > 0:
            x = 2
        A[2] = x  # changed in a run-time loop or branch


def run_time_break_from_a_python_loop(A: Vector):
    with T.Kernel(1):
        for i in (0, 1):
            if A[i] > 0:
                break  # cannot leave a loop over Python values


def load_outside_a_kernel(A: Vector):
    A[0] = 1  # outside any kernel


def thread_index_outside_a_kernel(A: Vector):
    T.get_thread_binding()  # no blocks or threads outside a kernel


def no_kernel(A: Vector):  # launches no kernel
    pass


def too_many_threads(A: Vector):
    with T.Kernel(1, threads=(64, 32)):  # at most 1024 threads, not 2048
        pass


def negative_grid(A: Vector):
    with T.Kernel(2, -1):  # -1 blocks on axis 1
        pass


def parameter_without_a_type(A):
    with T.Kernel(1):
        A[0] = 1  # `A` has no type


def parameter_with_two_types(A: Vector):
    A: T.Tensor((4,), "int32")  # only a parameter that has no type yet


def size_that_is_no_integer(A: T.Tensor((T.dynamic("n", "float32"),))):  # the size `n` is a float32
    pass


def constant_without_a_value(A: Vector):
    T.const("M")  # T.const `M` has no value


def output_that_is_not_returned(A: Vector):  # returns every T.empty tensor and nothing else
    B = T.empty((8,), "int32")
    with T.Kernel(1):
        T.copy(A, B)


@pytest.mark.parametrize(
    "function",
    [
        name_used_after_its_block,
        constant_changed_in_a_branch,
        constant_changed_alike_in_two_branches,
        run_time_break_from_a_python_loop,
        load_outside_a_kernel,
        thread_index_outside_a_kernel,
        no_kernel,
        too_many_threads,
        negative_grid,
        parameter_without_a_type,
        parameter_with_two_types,
        size_that_is_no_integer,
        constant_without_a_value,
        output_that_is_not_returned,
    ],
)
def test_function(function):
    """The line at fault has part of the cause as its comment."""
    with pytest.raises(tilewright.KernelError) as caught:
        T.prim_func(function)
    assert caught.value.file == __file__
    _, comment = linecache.getline(__file__, caught.value.line).strip().split("  # ")
    assert comment in caught.value.cause


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(AttributeError, match=r"Did you mean T\.alloc_shared\?"):
        _ = T.aloc_shared


def test_an_operation_outside_any_function():
    with pytest.raises(tilewright.KernelError, match="can only be used in a kernel"):
        T.alloc_shared((4,), "float32")


def test_a_value_from_another_kernel():
    kept = []

    def main(A: Vector):
        with T.Kernel(1):
            kept.append(A[0])
            A[1] = kept[0]

    T.prim_func(main)
    with pytest.raises(tilewright.KernelError, match="belongs to another kernel"):
        T.prim_func(main)


def test_a_function_without_source():
    with pytest.raises(tilewright.KernelError, match="the source of `main` cannot be read"):
        exec(TEMPLATE.format("pass"), {})
    with pytest.raises(tilewright.KernelError, match="a int cannot be a kernel"):
        T.prim_func(3)


def test_a_value_rebound_in_a_loop_warns():
    def main(A: Vector):
        with T.Kernel(1):
            x = A[0]
            for i in range(4):
                x = x + 1
                A[i] = x

    with pytest.warns(SyntaxWarning, match="carries nothing") as caught:
        T.prim_func(main)
    assert caught[0].lineno == main.__code__.co_firstlineno + 4


def test_blocks_that_are_nested_too_deeply():
    def main(A: Vector):
        with T.Kernel(1):
            for _ in T.grid(*[2] * 5000):
                pass

    with pytest.raises(tilewright.KernelError, match="blocks are nested more than"):
        T.prim_func(main)


def test_overflow_lists_each_buffer_with_its_size():
    @T.prim_func
    def main(A: T.Tensor((512, 512), "float32"), Order: T.Tensor((512,), "int32"), B: T.Tensor((512, 512), "float32")):
        with T.Kernel(1):
            wide, narrow = T.alloc_shared((512, 512), "float32"), T.alloc_shared((512,), "int32")
            T.copy(A, wide)
            T.copy(Order, narrow)
            for i, j in T.Parallel(512, 512):
                B[i, j] = wide[narrow[j], narrow[i]]

    with pytest.raises(tilewright.KernelError) as caught:
        tilewright.compile(main, target="cuda")
    assert caught.value.file == __file__
    assert all(part in str(caught.value) for part in ("wide", str(512 * 512 * 4), "narrow", str(512 * 4)))


def test_overflow_of_l1_lists_its_operands():
    @T.prim_func
    def main(A: T.Tensor((64, 4096), "float16"), B: T.Tensor((4096, 64), "float16"), C: T.Tensor((64, 64), "float32")):
        with T.Kernel(1):
            left, right = T.alloc_shared((64, 4096), "float16"), T.alloc_shared((4096, 64), "float16")
            product = T.alloc_fragment((64, 64), "float32")
            T.copy(A, left)
            T.copy(B, right)
            T.gemm(left, right, product, clear_accum=True)
            T.copy(product, C)

    with pytest.raises(tilewright.KernelError, match=r"(?s)L1.*left.*524288.*right.*524288") as caught:
        tilewright.compile(main, target="ascend-a2")
    assert caught.value.file == __file__
