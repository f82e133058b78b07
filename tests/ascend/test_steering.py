"""Options that take a choice from the scheduler, and loops that the author binds to the two Vector cores."""

import re

import numpy as np
import pytest

import tilewright
import tilewright.language as T
from tilewright import _core
from tilewright.targets import NAMES
from tilewright.tensors import EXPORTERS, stream_of

pytestmark = pytest.mark.targets("a2", "950")

STEPS = 8


@T.prim_func
def decaying(A: T.Tensor((STEPS, 64, 64), "float16"), Out: T.Tensor((64, 64))):
    with T.Kernel(1):
        a, b = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float16")
        scores, total = T.alloc_fragment((64, 64), "float32"), T.alloc_fragment((64, 64), "float32")
        T.clear(total)
        for k in T.Pipelined(STEPS, num_stages=2):
            T.copy(A[k, :, :], a)
            T.gemm(a, a, scores, clear_accum=True)
            for i, j in T.Parallel(64, 64):
                b[i, j] = T.max(scores[i, j], 0)
            for i, j in T.Parallel(64, 64):
                total[i, j] *= 2
            T.gemm(b, a, total)
        T.copy(total, Out)


def steered(run, random, after, **options):
    a = random.integers(-1, 2, (STEPS, 64, 64)).astype(np.float32)
    expected = sum(2 ** (STEPS - 1 - k) * np.maximum(a[k] @ a[k], 0) @ a[k] for k in range(STEPS))
    configs = {f"tl.{name}": value for name, value in options.items()}
    np.testing.assert_array_equal(run(decaying, a.astype(np.float16), out_idx=1, pass_configs=configs), expected)
    return run.kernel.get_ir(after)


def versions(text, pattern):
    lines = re.findall(rf"alloc {pattern}.*", text)
    assert lines
    return {int(re.findall(r"versions=(\d+)", line + " versions=1")[0]) for line in lines}


@pytest.mark.parametrize("count", [1, 2, 4])
def test_workspace_versions(run, random, count):
    text = steered(run, random, "pipeline-loops", workspace_versions=count)
    assert versions(text, r"\S*: workspace" if run.name == "a2" else "b_l1: l1") == {count}


def test_no_multibuffer(run, random):
    assert versions(steered(run, random, "pipeline-loops"), "a: l1") != {1}
    assert versions(steered(run, random, "pipeline-loops", disable_multibuffer=True), "a: l1") == {1}


@pytest.mark.parametrize(("option", "loop"), [("vector_pieces", "piece"), ("cube_pieces", "k_step")])
@pytest.mark.parametrize("count", [2, 4])
def test_pieces(run, random, option, loop, count):
    header = rf"for {loop}\S* = 0, {count} "
    assert not re.search(header, steered(run, random, "cut-vector-work"))
    assert re.search(header, steered(run, random, "cut-vector-work", **{option: count}))


@pytest.mark.parametrize("is_off", [False, True])
def test_balance_puts_an_update_after_the_product(run, random, is_off):
    text = steered(run, random, "delay-updates", disable_cv_balance=is_off)
    assert (text.index("* 2.0") < text.rindex("gemm ")) == is_off


@pytest.mark.parametrize(("key", "value"), [("workspace_versions", 9), ("vector_pieces", -1)])
def test_counts_out_of_range(run, key, value):
    with pytest.raises(tilewright.TilewrightError, match="cannot"):
        tilewright.compile(decaying, target=run.target, pass_configs={f"tl.{key}": value}).get_kernel_source()


BOUND = """tilewright 1
kernel bound {{
tensor A: f16[192, 64]
tensor Y: f32[192, 64]
grid block = 3
threads t = 128
alloc a: shared f16[64, 64]
alloc sums: fragment f32[64, 64]
alloc piece: fragment f32[{rows}, 64]
copy a, A[block * 64 +: 64, 0 +: 64]
gemm sums, a, a, true transpose_a=0 transpose_b=0
for s = 0, {trips} sub_blocks=1 {{
let top = s * {rows}
parallel i, j = {rows}, 64 {{ piece[i, j] = sums[{row}, j] + f32(s) }}
copy {to}, piece
}}
{rest}
}}"""
STORED = {"to": "Y[block * 64 + top +: {rows}, 0 +: 64]", "rest": ""}
PUT_BACK = {"to": "sums[top +: {rows}, 0 +: 64]", "rest": "copy Y[block * 64 +: 64, 0 +: 64], sums"}


@pytest.mark.parametrize("trips", [2, 4])
@pytest.mark.parametrize(("row", "ending"), [("top + i", STORED), ("top + i", PUT_BACK), ("63 - top - i", STORED)])
def test_bound_loops_share_out_their_trips(run, random, trips, row, ending):
    rows = 64 // trips
    text = BOUND.format(trips=trips, rows=rows, row=row, to=ending["to"].format(rows=rows), rest=ending["rest"])
    a = random.integers(-2, 3, (192, 64)).astype(np.float16)
    results = []
    for target in "reference", run.target:
        kernel = _core.Kernel(text, NAMES.index(target))
        results.append(np.zeros((192, 64), np.float32))
        kernel.launch([a, results[-1]], EXPORTERS, stream_of)
    np.testing.assert_array_equal(*results)
    split = kernel.ir("split-vector-work")
    assert f"for s = 0, {trips // 2} " in split
    assert ("sums: ub f32[32, 64]" in split) == (row == "top + i"), "a core holds only its slices, if it reads no other"
