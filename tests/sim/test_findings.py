"""Each rule of the A2, on the kernels of faults.asc. In a finding, {load} is the line marked `// load`."""

import functools
import re
import signal
from pathlib import Path

import numpy as np
import pytest

import tilewright
import tilewright.language as T
from tilewright.errors import KernelError, LaunchError
from tilewright.sim_command import SourceKernel, SyncAddress, Workspace

PATH = Path(__file__).parent / "faults.asc"
FAULTS = re.findall(r"\bf\((\w+)\)", PATH.read_text())
LINES = {
    mark[1].replace(" ", "_"): f"faults.asc:{number}"
    for number, line in enumerate(PATH.read_text().splitlines(), 1)
    if (mark := re.search(r"; // ([a-z ]+)$", line))
}
kernel = functools.cache(lambda entry: SourceKernel(PATH, entry))


def launch(entry, fault, blocks=3, **options):
    x = np.random.default_rng(0).integers(-4, 5, (blocks, 16, 16)).astype(np.float32)
    z = np.zeros_like(x)
    more = (Workspace(2048), SyncAddress()) if entry in ("mixed", "meeting") else ()
    names = ["x", "z", "fault", "workspace", "sync"][: 3 + len(more)]
    return x, z, kernel(entry).launch(x, z, FAULTS.index(fault), *more, blocks=blocks, names=names, **options)


@pytest.mark.parametrize("blocks", [3, 100])
@pytest.mark.parametrize("entry", ["vector", "scalar", "mixed"])
def test_a_correct_kernel_has_no_finding(entry, blocks):
    x, z, _ = launch(entry, "none", blocks)
    np.testing.assert_array_equal(z, (x @ x.swapaxes(1, 2) if entry == "mixed" else 2 * x) + 1)


def test_blocks_may_meet_if_all_are_resident():
    x, z, _ = launch("meeting", "none", 24)
    np.testing.assert_array_equal(z, np.roll(x, -1, axis=0))
    with pytest.raises(LaunchError, match="needs all 25 blocks at once"):
        launch("meeting", "none", 25)


FINDINGS = {
    "vector": {
        "no_init": ["mask that an earlier kernel left"],
        "early_add": ["race on in ", "writes it at {load}", "reads it at {double}", "notify(PIPE_MTE2, PIPE_V, id)"],
        "no_barrier": ["race on out ", "{double}", "{increment}", "asc_sync_pipe(PIPE_V)"],
        "overwritten_source": ["race on in ", "reads it at {double}", "asc_abs", "asc_sync_pipe(PIPE_V)"],
        "early_reload": ["race on in ", "reads it at {double}", "writes it at {load}", "(PIPE_V, PIPE_MTE2, id)"],
        "set_twice": ["flag 1 from PIPE_MTE2 to PIPE_V is set twice"],
        "never_cleared": ["flag 2 from PIPE_V to PIPE_MTE3 is set twice"],
        "left_set": ["flag 0 from PIPE_V to PIPE_MTE2", "left set"],
        "no_signal": ["deadlock", "PIPE_MTE2 of the Vector core of block 0 waits", "flag 0 from PIPE_V to PIPE_MTE2"],
        "reserved_id": ["flag 6", "reserved"],
        "same_output": ["race on byte 0 of z", "block 0", "block 1", "{store}", "Blocks run in any order"],
        "past_tensor": ["out of bounds", "of x, which has 3072 bytes", "{load}"],
        "past_ub": ["out of bounds", "of UB", "{increment}"],
        "misaligned": ["misaligned", "out (byte 516 of UB)", "multiple of 32"],
        "ragged_size": ["would drop the last 20 of its 500 bytes"],
        "wide_field": ["repeat = 256", "0 to 255"],
        "lost_mask": ["overwritten with its count"],
        "empty_mask": ["chooses no lane"],
        "unwritten": ["never written", "{store}", "comes from asc_add at {double}, which read spare"],
        "shifted_in_place": ["operands overlap", "{increment}"],
        "wrong_core": ["asc_copy_gm2l1 is called on the Vector core", "ASC_IS_AIC"],
        "wrong_type": ["asc_exp does not take a pointer to int32"],
        "atomic_left_on": ["exits in an atomic mode"],
        "false_assumption": ["false assumption", "< 2"],
    },
    "scalar": {
        "no_scalar_flag": ["race on", "a scalar", "{update}", "(PIPE_MTE2, PIPE_S, id)"],
        "stale": ["stale", "{update}", "took its line at {peek}"],
        "unflushed": ["scalar store", "{update}", "may never leave"],
        "shared_line": ["race on byte 0 of z", "all 64 bytes"],
        "scalar_unwritten": ["never written", "a scalar load at {update}", "in (byte 1024 of UB)"],
    },
    "mixed": {
        "early_read": ["race on", "the workspace", "{hand_over}", "{take_over}", "asc_sync_block_arrive"],
        "one_vector_arrives": ["deadlock", "PIPE_S of the Cube core", "flag 1 between cores, at which 1 of the cores"],
        "no_flag_back": ["flag 2 between cores may overflow"],
        "counter_left_set": ["flag 1 between cores", "left set"],
        "reserved_counter": ["flag 11 between cores is reserved"],
        "no_sync_address": ["before asc_set_ffts_base_addr"],
        "small_products": ["race on c ", "asc_sync_pipe(PIPE_M)"],
        "unit_never_full": ["deadlock", "PIPE_FIX", "{hand_over}", "unit flag 3"],
        "unit_left_full": ["unit flag of c ", "left set"],
        "no_unit_flag": ["race on c ", "(PIPE_M, PIPE_FIX, id)"],
        "scalar_flag_on_cube": ["no flags from PIPE_MTE2 to PIPE_S"],
        "full_queue": ["deadlock", "room in the queue of PIPE_M, which holds 32"],
        "padding_rows": ["never written", "comes from asc_copy_l12l0", "l1 (byte 480 of L1)"],
    },
    "meeting": {"no_meeting": ["race on", "the workspace", "asc_sync_inter_arrive"]},
}


@pytest.mark.parametrize(("entry", "fault"), [(entry, fault) for entry in FINDINGS for fault in FINDINGS[entry]])
def test_finding(entry, fault):
    with pytest.raises(LaunchError) as raised:
        launch(entry, fault)
    assert raised.value.file == str(PATH)
    assert "\t" not in str(raised.value)
    for part in FINDINGS[entry][fault]:
        assert part.format(**LINES) in str(raised.value)


def test_an_endless_loop_can_be_interrupted():
    kernel("vector")
    previous = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.2)
    try:
        with pytest.raises(KeyboardInterrupt):
            launch("vector", "endless")
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def test_a_call_that_is_not_modelled_is_named(tmp_path):
    (tmp_path / "sort.asc").write_text("__global__ __vector__ void sort(float *x) {\n  asc_bitsort(x, x, x, 1);\n}\n")
    with pytest.raises(KernelError, match=r"sort.asc:2: the simulator does not model asc_bitsort"):
        SourceKernel(tmp_path / "sort.asc")


def test_local_memory_outside_a_function_is_refused(tmp_path):
    (tmp_path / "early.asc").write_text("__ubuf__ float x[8];\n__global__ __vector__ void early() { x[0] = 1; }\n")
    with pytest.raises(KernelError, match="a global variable is a local array"):
        SourceKernel(tmp_path / "early.asc")


@pytest.mark.targets("a2", "sm_90")
def test_a_false_assumption_is_found_at_the_users_line(run):
    @T.prim_func
    def fill(Y: T.Tensor((64,), T.float32), n: T.int32):
        with T.Kernel(1, threads=64):
            T.assume(n % 8 == 0)
            for i in T.Parallel(64):
                Y[i] = n

    np.testing.assert_array_equal(run(fill, 8, out_idx=0), 8)
    with pytest.raises(tilewright.TilewrightError, match=r"T\.assume\(n % 8 == 0\)"):
        run.launch(9)


@pytest.mark.targets("a2", "sm_90")
def test_a_race_between_blocks_is_found_at_the_users_line(run):
    @T.prim_func
    def collide(X: T.Tensor((2, 64), T.float32), Y: T.Tensor((64,), T.float32)):
        with T.Kernel(2, threads=64) as bx:
            T.copy(X[bx, :], Y)

    with pytest.raises(LaunchError, match=r"(?s)race on .* of Y.*test_findings.py.*T\.copy\(X\[bx, :\], Y\)"):
        run(collide, np.arange(128, dtype=np.float32).reshape(2, 64), out_idx=1)


@pytest.mark.targets("a2")
def test_a_finding_on_a_compiled_kernel_speaks_its_authors_language(run):
    @T.prim_func
    def collide(X: T.Tensor((2, 64), T.float32), Y: T.Tensor((64,), T.float32)):
        with T.Kernel(2, threads=64) as bx:
            T.copy(X[bx, :], Y)

    @T.prim_func
    def hang(X: T.Tensor((2, 64), T.float32), Y: T.Tensor((2, 64), T.float32)):
        with T.Kernel(1, is_npu=True) as (_, vid):
            row = T.alloc_ub((64,), T.float32)
            T.wait_flag("v", "mte2", 3)
            T.copy(X[vid, :], row)
            T.copy(row, Y[vid, :])

    x = np.arange(128, dtype=np.float32).reshape(2, 64)
    with pytest.raises(LaunchError) as raised:
        run(collide, x, out_idx=1)
    assert raised.value.remedy == "Blocks run in any order: give each its own elements, or use atomics."
    with pytest.raises(LaunchError, match="for a flag from PIPE_V to PIPE_MTE2"):
        run(hang, x, out_idx=1)


@pytest.mark.parametrize(
    ("target", "body", "cause"),
    [
        ("ascend-a2", "asc_duplicate(a + 56, 1.f, 64);", "asc_duplicate goes on to byte 479 of a, which has 256 bytes"),
        ("ascend-a2", "asc_copy_gm2ub(b, x, 288);", "byte 287 of b"),
        ("ascend-a2", "asc_copy_gm2ub(b, x + 128, 32);", "reads from byte 512 of argument 1"),
        ("ascend-950", "fill(a + 8);", "asc_storealign goes on to byte 287 of a"),
        ("ascend-a2", "volatile float big[4000000]; big[block_idx] = 1;", "variables take more than 1 MB"),
        ("ascend-a2", "volatile float big[4000000 + block_idx]; big[0] = 1;", "variable length array"),
    ],
)
def test_an_array_has_bounds(tmp_path, target, body, cause):
    fill = """__simd_vf__ void fill(__ubuf__ float *to) {
        vector_float v; asc_duplicate_scalar(v, 1.f); asc_storealign(to, v, asc_create_mask_b32(PAT_ALL));
    }"""
    (tmp_path / "over.asc").write_text(f"""{fill * (target == "ascend-950")}
    __global__ __vector__ void over(__gm__ float *x) {{
        __ubuf__ float a[64];
        __ubuf__ float b[64];
        asc_init(); {body}
    }}""")
    with pytest.raises(tilewright.TilewrightError, match=cause):
        SourceKernel(tmp_path / "over.asc", target=target).launch(np.zeros(128, np.float32))


def test_a_flag_cannot_take_negative_time():
    with pytest.raises(ValueError, match="cannot take -5 cycles"):
        launch("mixed", "none", cross_core_cycles=-5)


def test_blocks_may_store_the_same_values(tmp_path):
    (tmp_path / "windows.asc").write_text("""
    __global__ __vector__ void windows(__gm__ float *x, __gm__ float *z, int shift, int overwriter) {
        __ubuf__ float a[256];
        asc_copy_gm2ub_sync(a, x + shift * block_idx, 1024);
        asc_copy_ub2gm_sync(z + 64 * block_idx, a, 1024);
        if (block_idx == overwriter) {
            for (int i = 0; i < 5000; i++) asc_sync();
            asc_copy_ub2gm_sync(z + 128, a, 32);
        }
    }""")
    windows = SourceKernel(tmp_path / "windows.asc")
    x, z = np.arange(384, dtype=np.float32), np.zeros(384, np.float32)
    windows.launch(x, z, 64, -1, blocks=3)
    np.testing.assert_array_equal(z, x)
    for shift, overwriter in (56, -1), (64, 0), (64, 1):
        with pytest.raises(LaunchError, match="race on byte"):
            windows.launch(x, z, shift, overwriter, blocks=3)
