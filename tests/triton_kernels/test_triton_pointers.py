"""Pointer and mask analysis: the regions that it finds, and that they hold what the lanes point to."""

import os
import re

import numpy as np
import pytest

import tilewright.triton as triton
import tilewright.triton.language as tl
from tilewright.targets import OVERRIDE
from tilewright.triton import options

ROUNDS = int(os.environ.get("TILEWRIGHT_TEST_ROUNDS", "1"))


@pytest.fixture
def regions(monkeypatch):
    """The evaluator runs the IR that a chip would get."""
    monkeypatch.setenv(OVERRIDE, "reference")
    monkeypatch.setattr(options, "preferences_for", lambda *_: options.Preferences(2, 2, True, True))


@triton.jit
def coordinate(first, size: tl.constexpr, low, high, form: tl.constexpr):
    index = first + tl.arange(0, size)
    mask = tl.full((size,), 1, tl.int1)
    if "<" in form:
        mask &= index < high
    if ">" in form:
        mask &= ~(index < low)
    if "2" in form:
        mask &= 2 * index <= high
    if "odd" in form:
        mask &= (index & 1) == 1
    if "%" in form:
        index %= high
    if "min" in form:
        index = tl.minimum(index, high - 1)
    if "where" in form:
        index = tl.where(index < high, index, 0)
    return (index.to(tl.int64) if "wide" in form else index), mask


def model_coordinate(first, size, low, high, form):
    index = first + np.arange(size)
    mask = ((index < high) | ("<" not in form)) & ((index >= low) | (">" not in form))
    mask &= ((2 * index <= high) | ("2" not in form)) & ((index % 2 == 1) | ("odd" not in form))
    index = np.fmod(index, high) if "%" in form else index
    index = np.minimum(index, high - 1) if "min" in form else index
    return (np.where(index < high, index, 0) if "where" in form else index), mask


@triton.jit
def moves(
    X, Y, Read, Base, base, firsts, lows, highs, steps, SIZES: tl.constexpr, FORMS: tl.constexpr, HOW: tl.constexpr
):
    program = tl.program_id(0)
    rows, row_mask = coordinate(firsts[0] + program * SIZES[0], SIZES[0], lows[0], highs[0], FORMS[0])
    columns, column_mask = coordinate(firsts[1], SIZES[1], lows[1], highs[1], FORMS[1])
    offsets = (tl.load(Base) if "loaded" in HOW else base) + rows[:, None] * steps[0] + columns[None, :] * steps[1]
    mask = row_mask[:, None] & column_mask[None, :]
    if "scalar" in HOW:
        mask &= program != 1
    lanes = (program * SIZES[0] + tl.arange(0, SIZES[0]))[:, None] * SIZES[1] + tl.arange(0, SIZES[1])
    is_kept = (firsts[0] + program * SIZES[0] + tl.arange(0, SIZES[0]) < highs[0])[:, None] if "kept" in HOW else None
    tl.store(Read + lanes, tl.load(X + offsets, mask, -1), is_kept)
    tl.store(Y + offsets, offsets, mask)


@pytest.mark.parametrize("seed", range(4 * ROUNDS))
def test_random_accesses(regions, seed):
    random, found = np.random.default_rng(seed), 0

    def pick(*choices):
        return choices[random.integers(len(choices))]

    def words(*choices):
        return " ".join(word for word, chance in choices if random.random() < chance)

    for _ in range(50):
        sizes, steps = pick(
            ((4, 8), (pick(16, 40, 3, 0), 1)), ((8, 4), (1, pick(32, 7))), ((64, 4), (pick(3, 4), 1)), ((1, 8), (5, 1))
        )
        if seed % 2:
            sizes, steps = sizes[::-1], steps[::-1]
        steps = pick(steps, steps, steps, (steps[0], 2), (-steps[0], steps[1]))
        forms = tuple(
            words(("<", 0.6), (">", 0.3), ("2", 0.1), ("odd", 0.05), ("wide", 0.2), (pick("%", "min", "where"), 0.2))
            for _ in sizes
        )
        how = words(("loaded", 0.2), ("scalar", 0.2), ("kept", 0.4))
        firsts, lows = (pick(0, 0, 16, 3, -2), pick(0, 0, 5, -1)), (pick(0, 0, 2, -1), pick(0, 1))
        highs = int(random.integers(1, 3 * sizes[0] + 9)), int(random.integers(1, sizes[1] + 3))
        if sizes[0] == 64:
            firsts, lows, highs = (firsts[0], 0), (lows[0], pick(0, 1)), (highs[0], pick(3, 4))
        if sizes[1] == 64:
            firsts, lows, highs = (0, firsts[1]), (pick(0, 1), lows[1]), (pick(3, 4), highs[1])
        rows, row_mask = model_coordinate(firsts[0], 3 * sizes[0], lows[0], highs[0], forms[0])
        columns, column_mask = model_coordinate(firsts[1], sizes[1], lows[1], highs[1], forms[1])
        offsets, mask = rows[:, None] * steps[0] + columns * steps[1], row_mask[:, None] & column_mask
        mask[sizes[0] : 2 * sizes[0]] &= "scalar" not in how
        # The lowest address that is used is often the memory's first, and the highest is its last.
        base = pick(0, 0, 16, 5) - int(offsets[mask].min() if mask.any() else 0)
        offsets += base
        x = np.arange(100, 101 + offsets[mask].max(initial=0), dtype=np.int32)
        y, read = np.full_like(x, -7), np.full(offsets.shape, -9, np.int32)
        given = firsts, lows, highs, steps
        if pick(True, False):
            given = [tuple(map(tl.constexpr, part)) for part in given]
        kernel = moves[(3,)](x, y, read, np.array([base], np.int32), base, *given, sizes, forms, how)

        is_kept = (firsts[0] + np.arange(3 * sizes[0]) < highs[0])[:, None] | ("kept" not in how)
        np.testing.assert_array_equal(read, np.where(is_kept, np.where(mask, offsets + 100, -1), -9), kernel.get_ir())
        expected = np.full_like(x, -7)
        expected[offsets[mask]] = offsets[mask]
        np.testing.assert_array_equal(y, expected, kernel.get_ir())
        found += bool(re.search(r"copy \S+, X", kernel.get_ir()))
    assert found >= 10


@triton.jit
def wrapped_product(A, B, C, m, n, k, a_pitch, b_pitch, TILE: tl.constexpr):
    across = tl.cdiv(n, TILE)
    rows = tl.program_id(0) // across * TILE + tl.arange(0, TILE)
    columns = tl.program_id(0) % across * TILE + tl.arange(0, TILE)
    depth = tl.arange(0, TILE)
    a_at = A + (rows % m)[:, None] * a_pitch + depth[None, :]
    b_at = B + depth[:, None] + (columns % n)[None, :] * b_pitch
    total = tl.zeros((TILE, TILE), tl.float32)
    for step in range(tl.cdiv(k, TILE)):
        left = k - step * TILE
        total += tl.dot(tl.load(a_at, depth[None, :] < left), tl.load(b_at, depth[:, None] < left))
        a_at += TILE
        b_at += TILE
    tl.store(C + rows[:, None] * n + columns, total, (rows[:, None] < m) & (columns < n))


@pytest.mark.targets("sm_90", "a2", "gpu")
def test_carried_and_wrapped_pointers_become_tensors(run, launch, random):
    a, b = (random.integers(-2, 3, (rows, 80)).astype(np.float16) for rows in (70, 96))
    c = np.zeros((70, 96), np.float32)
    kernel = launch(wrapped_product, (4,), a, b, c, 70, 96, 80, 80, 80, 64)
    np.testing.assert_array_equal(c, a @ b.T)
    text = kernel.get_ir()
    assert "tensor A: f16[m, k] strides=[a_pitch, 1]" in text
    assert "tensor B: f16[n, k] strides=[b_pitch, 1]" in text
    assert "transpose_b=1" in text
    assert "parallel" not in text
    assert not kernel.report()["kernels"][0]["fallbacks"]
    if run.name == "sm_90":
        assert kernel.get_ir("choose-copies").count("on bulk_load") == 2


@triton.jit
def walks(X, Steps, Out, Other):
    at, source, spare = X + tl.arange(0, 8), Out, Other
    total = tl.zeros((8,), tl.int32)
    for trip in range(3):
        at += 4 * tl.load(Steps + trip)
        if trip == 1:
            at += 1
        total += tl.load(at)
        source, spare = spare, source
    tl.store(source + tl.arange(0, 8), total)


def test_pointers_that_move_by_data_and_change_tensors(regions):
    x, out, other = np.arange(64, dtype=np.int32), np.zeros(8, np.int32), np.zeros(8, np.int32)
    kernel = walks[(1,)](x, np.array([2, -1, 5], np.int32), out, other)
    np.testing.assert_array_equal(other, x[8:16] + x[5:13] + x[25:33])
    assert not out.any()
    assert re.search(r"copy \S+, X\[", kernel.get_ir())


@triton.jit
def through_a_table(Table, X, Out):
    lanes = tl.arange(0, 8)
    before = tl.load(X + lanes)
    tl.store(tl.load(Table).to(tl.pointer_type(tl.int32)) + lanes, before + 1)
    tl.store(Out + lanes, tl.load(X + 7 - lanes) + before)


@pytest.mark.targets("reference", "sm_90", "a2")
def test_a_loaded_pointer_may_alias_an_argument(launch):
    x, out = np.arange(8, dtype=np.int32), np.zeros(8, np.int32)
    launch(through_a_table, (1,), np.array([x.ctypes.data]), x, out)
    np.testing.assert_array_equal(x, np.arange(1, 9))
    np.testing.assert_array_equal(out, 8)


@triton.jit
def around(X, Out):
    lanes = tl.arange(0, 6)
    tl.store(Out + lanes, tl.load(X + lanes - 2))
    tl.store(Out.to(tl.pointer_type(tl.int8)) + 1, 1)


def test_a_slice_reaches_its_whole_storage_and_a_pointer_changes_type(regions):
    x, out = np.arange(10, dtype=np.int32), np.zeros(6, np.int32)
    around[(1,)](x[5:6], out)
    np.testing.assert_array_equal(out, [3 + 256, 4, 5, 6, 7, 8])


@triton.jit
def blocks(X, Y, Z, rows, columns, top):
    source = tl.make_block_ptr(X, (rows, columns), (columns, 1), (top, -3), (8, 16), (1, 0))
    target = tl.make_tensor_descriptor(Y, (8, 30), (32, 1), (8, 16))
    for step in range(2):
        block = tl.load(source, boundary_check=(0, 1), padding_option="zero")
        target.store([0, step * 16], block + Z.load([0, step * 16]))
        source = tl.advance(source, (0, 16))


@pytest.mark.targets("reference", "sm_90", "a2")
def test_block_pointers_and_descriptors_stop_at_their_bounds(launch, random):
    from tilewright.triton.tools.tensor_descriptor import TensorDescriptor

    x, y, z = random.random((5, 20), np.float32), np.full((8, 32), -1, np.float32), np.ones((7, 32), np.float32)
    launch(blocks, (1,), x, y, TensorDescriptor.from_tensor(z, [8, 16]), 5, 20, -2)
    expected = np.pad(x, ((2, 1), (3, 9))) + np.pad(z, ((0, 1), (0, 0)))
    expected[:, 30:] = -1
    np.testing.assert_array_equal(y, expected)
