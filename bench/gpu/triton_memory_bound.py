"""The memory-bound kernels in Triton. Each launcher takes the example's inputs, a tile and a count of threads."""

import torch
import triton
import triton.language as tl


@triton.jit
def _rows(M, N: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    rows, columns = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, BLOCK)
    return rows[:, None] * N + columns[None, :], (rows[:, None] < M) & (columns[None, :] < N), columns


@triton.jit
def _softmax(X, Y, M, N: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    at, mask, _ = _rows(M, N, ROWS, BLOCK)
    x = tl.load(X + at, mask, -float("inf")).to(tl.float32)
    powers = tl.exp(x - tl.max(x, 1)[:, None])
    tl.store(Y + at, powers * (1 / tl.sum(powers, 1))[:, None], mask)


@triton.jit
def _rms_norm(X, Weight, Y, M, N: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    at, mask, columns = _rows(M, N, ROWS, BLOCK)
    x = tl.load(X + at, mask, 0.0).to(tl.float32)
    weight = tl.load(Weight + columns, columns < N)
    tl.store(Y + at, x * tl.rsqrt(tl.sum(x * x, 1) / N + 1e-6)[:, None] * weight[None, :], mask)


@triton.jit
def _layer_norm(X, Weight, Bias, Y, M, N: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    at, mask, columns = _rows(M, N, ROWS, BLOCK)
    x = tl.load(X + at, mask, 0.0).to(tl.float32)
    x = tl.where(mask, x - (tl.sum(x, 1) / N)[:, None], 0.0)
    weight, bias = tl.load(Weight + columns, columns < N), tl.load(Bias + columns, columns < N)
    tl.store(Y + at, x * tl.rsqrt(tl.sum(x * x, 1) / N + 1e-5)[:, None] * weight[None, :] + bias[None, :], mask)


@triton.jit
def _cast_fp8(X, Y, Scale, M, N: tl.constexpr, ROWS: tl.constexpr, GROUPS: tl.constexpr):
    group = tl.program_id(0) % GROUPS
    rows, columns = tl.program_id(0) // GROUPS * ROWS + tl.arange(0, ROWS), group * 128 + tl.arange(0, 128)
    at, mask = rows[:, None] * N + columns[None, :], (rows[:, None] < M) & (columns[None, :] < N)
    x = tl.load(X + at, mask, 0.0).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(x), 1), 1e-4) / 448.0
    tl.store(Scale + rows * GROUPS + group, scale, rows < M)
    tl.store(Y + at, tl.clamp(x / scale[:, None], -448.0, 448.0).to(tl.float8e4nv), mask)


@triton.jit
def _transpose(X, Y, M: tl.constexpr, N: tl.constexpr, BLOCK: tl.constexpr):
    rows, columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = (rows[:, None] < M) & (columns[None, :] < N)
    tl.store(Y + columns[None, :] * M + rows[:, None], tl.load(X + rows[:, None] * N + columns[None, :], mask), mask)


@triton.jit
def _gemv(A, X, Y, M, K: tl.constexpr, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    total = tl.zeros((ROWS, BLOCK), tl.float32)
    for start in range(0, K, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        a = tl.load(A + rows[:, None] * K + columns[None, :], (rows[:, None] < M) & (columns[None, :] < K), 0.0)
        total += a.to(tl.float32) * tl.load(X + columns, columns < K, 0.0).to(tl.float32)[None, :]
    tl.store(Y + rows, tl.sum(total, 1), rows < M)


def _by_rows(kernel):
    def launch(x, *others, rows, threads):
        y, (m, n) = torch.empty_like(x), x.shape
        kernel[(triton.cdiv(m, rows),)](x, *others, y, m, n, rows, triton.next_power_of_2(n), num_warps=threads // 32)
        return y

    return launch


softmax, rms_norm, layer_norm = _by_rows(_softmax), _by_rows(_rms_norm), _by_rows(_layer_norm)


def cast_fp8(x, rows, threads):
    (m, n), groups = x.shape, triton.cdiv(x.shape[1], 128)
    y, scale = torch.empty_like(x, dtype=torch.float8_e4m3fn), x.new_empty((m, groups), dtype=torch.float32)
    _cast_fp8[(triton.cdiv(m, rows) * groups,)](x, y, scale, m, n, rows, groups, num_warps=threads // 32)
    return y, scale


def transpose(x, block, threads):
    y, (m, n) = x.new_empty(x.shape[::-1]), x.shape
    _transpose[(triton.cdiv(n, block), triton.cdiv(m, block))](x, y, m, n, block, num_warps=threads // 32)
    return y


def gemv(a, x, rows, block_k, threads):
    y, (m, k) = a.new_empty(a.shape[0]), a.shape
    _gemv[(triton.cdiv(m, rows),)](a, x, y, m, k, rows, triton.next_power_of_2(block_k), num_warps=threads // 32)
    return y
