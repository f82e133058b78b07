"""Launching, specialising and tuning; the Ascend options; the examples; and what libraries probe."""

import importlib
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from harness import compare
from tilewright.triton.language.extra.cann import extension
from triton_matmul import matmul_kernel

import tilewright.triton as triton
import tilewright.triton.language as tl
from tilewright import ArgumentError

reference = pytest.mark.targets("reference")
SCALE = tl.constexpr(2)


@triton.jit
def adds(X, count, amount, BLOCK: tl.constexpr = 32):
    lanes = (tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)) * BLOCK + tl.arange(0, BLOCK)
    tl.store(X + lanes, tl.load(X + lanes, lanes < count) + amount * SCALE, lanes < count)


@pytest.mark.targets("reference", "sm_90", "a2", "950", "gpu")
@pytest.mark.parametrize("name", ["matmul", "attention", "decode_attention", "conv1d"])
def test_example(call, random, name):
    example = importlib.import_module(f"triton_{name}")
    arguments, expected, tolerance = example.case(random)
    call(getattr(example, name), **arguments)
    compare([arguments[name] for name in expected], expected.values(), tolerance)


@reference
def test_what_makes_another_kernel(launch, monkeypatch):
    x = np.zeros(64, np.float32)
    first = launch(adds, (2,), x, 35, 3)
    assert launch(adds, (1,), x, 7, 5) is first
    assert launch(adds, (0,), x, 7, 5) is first
    others = [launch(adds, (2,), x, *given) for given in ((32, 3), (35, 1), (35, 0.5))]
    monkeypatch.setitem(globals(), "SCALE", tl.constexpr(100))
    others.append(launch(adds, (2,), x, 35, 3))
    assert len({first, *others}) == 5
    assert x[[0, 31, 34, 35]].tolist() == [325, 315, 309, 0]


@pytest.mark.targets("a2")
def test_a_grid_beyond_the_vendors_limit(launch):
    x = np.zeros(70001, np.int32)
    launch(adds, (35001, 2), x, 70001, 3, BLOCK=1)
    assert (x == 6).all()


@reference
@pytest.mark.parametrize(
    ("grid", "args", "options", "message"),
    [
        ((1,), (4, 1), {"multi_buffer": True}, "neither a parameter"),
        ((1,), (4,), {}, "`amount`"),
        ((1,), (4, 1), {"count": 4}, "each once"),
        ((1,), (4, {}), {}, "neither a tensor nor a number"),
        ((1,), (4, 1), {"num_warps": 3}, "power of two"),
        ((1,), (4, 1), {"tile_mix_cube_loop": 0}, "positive integer"),
        ((1, 1, 1, 1), (4, 1), {}, "a grid is"),
        ((-1,), (4, 1), {}, "a grid is"),
    ],
)
def test_bad_launches(launch, grid, args, options, message):
    with pytest.raises(ArgumentError, match=message):
        launch(adds, grid, np.zeros(4, np.int32), *args, **options)


@pytest.mark.targets("reference", "a2")
def test_tuning_leaves_one_launch_in_the_data(run, call):
    configs = [triton.Config({"BLOCK": block}) for block in (1 << 21, 8, 512)]
    tuned = triton.autotune(configs, ["count"])(triton.heuristics({"amount": lambda args: args["count"] // 1000})(adds))
    x = np.zeros(4096, np.int32)
    with pytest.warns(match="do not compile") if run.name == "a2" else np.errstate():
        call(tuned[lambda meta: (triton.cdiv(meta["count"], meta["BLOCK"]),)], x, 4096)
    assert (x == 8).all()
    assert tuned.best_config is configs[2 if run.name == "a2" else 1]


def steered(after, **options):
    from triton_attention import attention_kernel

    x = np.zeros((1, 512, 64), np.float16)
    return attention_kernel.warmup(x, x, x, x.copy(), 512, 0.1, 64, 64, 64, grid=(8,), **options).get_ir(after)


@pytest.mark.targets("a2")
@pytest.mark.parametrize(
    ("option", "value", "after", "pattern"),
    [
        ("multibuffer", False, "pipeline-loops", r"alloc k: l1 (?!.* versions)"),
        ("set_workspace_multibuffer", 1, "pipeline-loops", r"\A(?![\s\S]*workspace .* versions)"),
        ("tile_mix_vector_loop", 4, "cut-vector-work", r"for piece\S* = 0, 4 "),
        ("tile_mix_cube_loop", 4, "cut-vector-work", r"for k_step\S* = 0, 4 "),
        ("enable_hivm_auto_cv_balance", False, "delay-updates", r"total\[i, j\] \* rescale[\s\S]*gemm "),
    ],
)
def test_options_steer_the_scheduler(call, option, value, after, pattern):
    assert not re.search(pattern, call(steered, after))
    assert re.search(pattern, call(steered, after, **{option: value}))


@pytest.mark.targets("sm_90")
def test_other_targets_ignore_those_options(call):
    assert call(steered, "pipeline-loops") == call(steered, "pipeline-loops", multibuffer=False, tile_mix_cube_loop=4)


@triton.jit
def halves(A, Out):
    lanes = tl.arange(0, 32)
    with extension.scope(core_mode="cube"):
        a = tl.load(A + lanes[:, None] * 32 + lanes)
        square = tl.dot(a, a)
        extension.sync_block_set("cube", "vector", 1)
    extension.sync_block_wait("cube", "vector", 1)
    for side in extension.parallel(0, 2, bind_sub_block=True):
        piece = extension.extract_slice(square, (side * 16, 0), (16, 32), (1, 1))
        tl.store(Out + (side * 16 + tl.arange(0, 16))[:, None] * 32 + lanes, piece + side)


@triton.jit
def halves_by_id(A, Out):
    lanes, side = tl.arange(0, 32), extension.sub_vec_id()
    a = tl.load(A + lanes[:, None] * 32 + lanes)
    piece = extension.extract_slice(tl.dot(a, a), (side * 16, 0), (32 // extension.sub_vec_num(), 32), (1, 1))
    tl.store(Out + (side * 16 + tl.arange(0, 16))[:, None] * 32 + lanes, piece + side)


@pytest.mark.targets("reference", "a2")
@pytest.mark.parametrize("function", [halves, halves_by_id])
def test_sub_blocks(run, launch, random, function):
    a, out = random.integers(-2, 3, (32, 32)).astype(np.float16), np.zeros((32, 32), np.float32)
    kernel = launch(function, (1,), a, out)
    np.testing.assert_array_equal(out, a @ a + (np.arange(32) >= 16)[:, None])
    if run.name == "a2" and function is halves:
        assert "__mix__(1, 2)" in kernel.get_kernel_source()
        assert "sub_blocks" not in kernel.get_ir("split-vector-work")


@triton.jit
def indexed(X, Rows, Selected, Put, Gathered, Scattered):
    rows, lanes = tl.load(Rows + tl.arange(0, 2)), tl.arange(0, 2)[:, None] * 4 + tl.arange(0, 4)
    selected = extension.index_select_simd(X, 0, rows, (5, 6), (-1, 3), (-1, 4))
    tl.store(Selected + lanes, selected)
    extension.index_put(Put, rows, selected, 0, 4, (2, 3), (0, 1), (4, 1))
    columns = (lanes * 3) % 7
    gathered = extension.gather_out_to_ub(X, columns, 6, 1, (6, 1), (3, 4), (1, 0), -1.0)
    tl.store(Gathered + lanes, gathered)
    extension.scatter_ub_to_out(Scattered, gathered, columns, 6, 1, (6, 1), (2, 4), (0, 0))


@reference
def test_indexed_accesses(launch):
    x = np.arange(30, dtype=np.float32).reshape(5, 6)
    selected, put, gathered, scattered = (np.zeros(shape, np.float32) for shape in ((2, 4), (5, 4), (2, 4), (2, 6)))
    launch(indexed, (1,), x, np.array([4, 1]), selected, put, gathered, scattered)
    assert selected.tolist() == [[27, 28, 29, 0], [9, 10, 11, 0]]
    assert (put[1].tolist(), put.sum()) == ([0, 9, 10, 0], 19)
    assert gathered.tolist() == [[6, 9, -1, 8], [17, 13, 16, 12]]
    assert scattered.tolist() == [[6, 0, 8, 9, 0, 0], [12, 13, 0, 0, 16, 17]]


def test_the_manual_s_example_runs(tmp_path, monkeypatch):
    monkeypatch.delenv("TILEWRIGHT_TARGET", raising=False)
    manual = (Path(__file__).parents[2] / "docs" / "triton.md").read_text()
    (tmp_path / "example.py").write_text(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)[0])
    assert runpy.run_path(str(tmp_path / "example.py"))["x"][1] == 2


PROBES = """
import importlib.metadata, tilewright
tilewright.install()
import triton, triton.language as tl, triton.language.extra.cann.extension
import triton.runtime.driver as module
from triton.runtime import Autotuner, driver
from triton.compiler import ASTSource
from triton.language.extra.libdevice import j0

class Cached(Autotuner): pass

assert triton is tilewright.triton and module.active is driver.active
assert triton.__version__ == "3.5.0" and importlib.metadata.version("triton")
assert driver.active.get_current_target().backend == "npu"
properties = driver.active.utils.get_device_properties(0)
assert properties["num_vectorcore"] == 2 * properties["num_aicore"] == 48
try:
    exec("import triton", scope := {"__name__": "torch._inductor"})
    assert scope["triton"] is not triton
except ImportError:
    pass
ASTSource(None, {})
"""


def test_what_libraries_probe(monkeypatch):
    monkeypatch.delenv("TILEWRIGHT_TARGET", raising=False)
    result = subprocess.run([sys.executable, "-c", PROBES], capture_output=True, text=True, check=False)
    assert "Tilewright has no `ASTSource`" in result.stderr, result.stderr


def test_zero_does_not_count_as_a_multiple(call, random):
    a, b = random.integers(-3, 4, (2, 64, 64)).astype(np.float16)
    c = np.ones((64, 64), np.float16)
    for depth in 64, 0:
        kernel = call(matmul_kernel[1, 1], a, b, c, 64, 64, depth, None, 64, 64, 32)
        assert (c == a[:, :depth] @ b[:depth]).all()
        assert ("scalar k: i32 multiple=16 positive" in kernel.get_ir()) == (depth > 0)
