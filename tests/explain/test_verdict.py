"""Kernels whose limit is known by construction get that verdict, and advice that works."""

import attention
import gemm
import numpy as np
import pytest
import softmax

import tilewright
import tilewright.language as T


@tilewright.jit
def stream(X, exponentials=0, stages=2, width=4096, blocks=48):
    M, N = T.const("M, N")
    X: T.Tensor((M, N), T.float32)
    Y = T.empty((M, N), T.float32)
    with T.Kernel(blocks) as block:
        rows = 4096 // width
        x = T.alloc_shared((rows, width), T.float32)
        for step in T.Pipelined(M * N // 4096 // blocks, num_stages=stages):
            row, column = (step * blocks + block) // (N // width), (step * blocks + block) % (N // width)
            T.copy(X[row * rows, column * width], x)
            for _ in T.unroll(exponentials):
                for i, j in T.Parallel(rows, width):
                    x[i, j] = T.exp(x[i, j])
            T.copy(x, Y[row * rows, column * width])
    return Y


@tilewright.jit
def product_then_vector(A, B):
    A: T.Tensor((48 * 128, 64), T.float16)
    B: T.Tensor((64, 128), T.float16)
    C = T.empty((48 * 128, 128), T.float32)
    with T.Kernel(48, threads=256) as block:
        a = T.alloc_shared((128, 64), T.float16)
        b = T.alloc_shared((64, 128), T.float16)
        c = T.alloc_fragment((128, 128), T.float32)
        T.copy(A[block * 128, 0], a)
        T.copy(B, b)
        T.gemm(a, b, c, clear_accum=True)
        for _ in T.serial(20):
            for i, j in T.Parallel(128, 128):
                c[i, j] = T.exp(c[i, j])
        T.copy(c, C[block * 128, 0])
    return C


def simulated(function, *arrays, target="ascend-a2", **config):
    kernel = tilewright.compile(function.get_tir(*arrays, **config), target=target)
    kernel.simulate(*arrays, timing_only=True)
    return kernel.explain().kernels[0]


def said(facts, part):
    return " ".join(each["text"] for each in facts[part])


def source_at(facts, at):
    return dict(facts["files"][at[0]]["lines"])[at[1]].strip()


X = np.zeros((768, 4096), np.float32)


@pytest.mark.parametrize("target", ["ascend-a2", "ascend-950"])
def test_the_limit_moves_from_loads_to_arithmetic(target):
    light, heavy = (simulated(stream, X, exponentials=count, target=target) for count in (1, 40))
    assert light["findings"][0]["text"].startswith("The Vector cores' loads limit")
    assert "and waits for loads" in said(light, "findings")
    assert heavy["findings"][0]["text"] == "Vector arithmetic limits this kernel."
    assert source_at(heavy, heavy["findings"][1]["at"]).startswith(("x[i, j] = T.exp", "for _ in"))


def test_every_cycle_is_accounted_for_and_agrees_with_the_report():
    kernel = tilewright.compile(stream.get_tir(X, exponentials=40), target="ascend-a2")
    time_us = kernel.simulate(X, timing_only=True)
    facts = kernel.explain().kernels[0]
    profile, pipes = facts["profile"], kernel.report()["kernels"][0]["launches"][0]["pipes"]
    assert facts["launch"]["time_us"] == pytest.approx(time_us)
    assert sum(profile["critical"].values()) == pytest.approx(profile["span"])
    assert profile["span"] / facts["launch"]["cycles_per_us"] == pytest.approx(time_us, rel=0.02)
    assert profile["busy"]["Vector (V)"] / profile["span"] == pytest.approx(pipes["aiv_vec_ratio"], abs=0.05)


def test_cube_waits_for_vector():
    facts = simulated(product_then_vector, np.zeros((48 * 128, 64), np.float16), np.zeros((64, 128), np.float16))
    assert "and waits for Vector" in facts["findings"][2]["text"]
    assert "leaves L0C through the workspace" in said(facts, "conversions")


@pytest.mark.parametrize(
    ("advice", "slow", "fast"),
    [
        ("Pipeline the loop", {"stages": 0, "exponentials": 6}, {"exponentials": 6}),
        ("Widen the tile", {"width": 16}, {}),
        ("Start more blocks", {"blocks": 4}, {}),
    ],
)
def test_advice_is_given_only_where_following_it_helps(advice, slow, fast):
    before, after = simulated(stream, X, **slow), simulated(stream, X, **fast)
    assert advice in said(before, "advice") and advice not in said(after, "advice")
    assert after["launch"]["time_us"] < 0.9 * before["launch"]["time_us"]


@pytest.mark.parametrize(
    ("function", "limit"),
    [
        (softmax.softmax.get_tir(M=8192, N=2560), "The bandwidth of device memory"),
        (gemm.gemm.get_tir(M=4096, N=4096, K=4096, block_n=256), "The tensor cores"),
        (gemm.gemm.get_tir(M=4096, N=4096, K=4096, block_m=64, block_n=64, threads=128), "Loads into shared memory"),
    ],
    ids=["softmax", "large tiles", "small tiles"],
)
def test_a_gpu_s_limit_is_estimated(function, limit):
    text = str(tilewright.compile(function, target="cuda").explain())
    assert limit in text.splitlines()[1] and "estimates" in text and "simulated" not in text


@pytest.mark.parametrize("target", ["cuda", "cuda -arch=sm_80", "ascend-a2", "ascend-950"])
def test_the_facts_hold_together(target):
    kernel = tilewright.compile(attention.causal_attention.get_tir(H=2, L=1024, D=128), target=target)
    facts = kernel.explain().kernels[0]
    assert facts["source"] == kernel.get_kernel_source()
    assert len(facts["source_lines"]) == facts["source"].count("\n")

    tasks = [step for step in facts["steps"] if "reads" in step]
    placed = [buffer for buffer in facts["buffers"] if "life" in buffer]
    assert placed
    for a in placed:
        uses = [task["number"] for task in tasks if a["id"] in task["reads"] + task["writes"]]
        assert a["life"][0] <= min(uses) and max(uses) <= a["life"][1]
        for b in placed:
            overlap = a["address"] <= b["address"] < a["address"] + a["bytes"]
            assert (
                a is b
                or a["memory"] != b["memory"]
                or not overlap
                or a["life"][1] < b["life"][0]
                or b["life"][1] < a["life"][0]
            )

    loop = next(each for each in facts["pipelines"] if "T.Pipelined" in source_at(facts, each["at"]))
    starts = {}
    for task in loop["tasks"]:
        starts.setdefault(source_at(facts, task["at"]), task["start"] + task["stage"] * loop["interval"])
    load, first, second = (
        next(at for text, at in starts.items() if key in text) for key in ("(K[", "gemm(q", "gemm(p")
    )
    assert load < first < second


def test_the_reference_target_has_nothing_to_explain():
    with pytest.raises(tilewright.ArgumentError, match="for a chip"):
        tilewright.compile(stream.get_tir(X), target="reference").explain()


def test_a_short_piece_of_one_row_is_too_narrow_too():
    @tilewright.jit
    def along_rows(X, width):
        X: T.Tensor((768, 4096), "float32")
        Y = T.empty((768, 4096), "float32")
        with T.Kernel(768) as row:
            piece = T.alloc_shared((width,), "float32")
            for k in T.serial(4096 // width):
                T.copy(X[row, k * width], piece)
                T.copy(piece, Y[row, k * width])
        return Y

    before, after = (simulated(along_rows, X, width=width) for width in (32, 2048))
    assert "Widen the tile" in said(before, "advice") and "Widen the tile" not in said(after, "advice")
    assert after["launch"]["time_us"] < 0.9 * before["launch"]["time_us"]
