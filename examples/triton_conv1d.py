"""One step of a causal depthwise convolution: concatenate each channel's state with its new input, convolve, apply
SiLU, and keep the last slice as the next state. The tiles have the short last axis that the tensors have."""

import numpy as np
from triton_harness import check

import tilewright.triton as triton
import tilewright.triton.language as tl


@triton.jit
def conv1d_kernel(X, States, Weights, Lines, Out, channels, WIDTH: tl.constexpr, CHANNELS: tl.constexpr):
    sequence = tl.program_id(1)
    channel = tl.program_id(0) * CHANNELS + tl.arange(0, CHANNELS)
    exists = channel < channels
    taps = tl.arange(0, WIDTH)[None, :]
    state = States + (tl.load(Lines + sequence) * channels + channel[:, None]) * (WIDTH - 1)

    past = tl.load(state + taps, exists[:, None] & (taps < WIDTH - 1))
    x = tl.load(X + sequence * channels + channel, exists)
    window = tl.where(taps < WIDTH - 1, past, x[:, None])
    tl.store(state + taps - 1, window, exists[:, None] & (taps >= 1))

    weights = tl.load(Weights + channel[:, None] * WIDTH + taps, exists[:, None])
    y = tl.sum(window.to(tl.float32) * weights, 1)
    tl.store(Out + sequence * channels + channel, y * tl.sigmoid(y), exists)


def conv1d(x, states, weights, lines, out, block=2048):
    sequences, channels = x.shape
    grid = triton.cdiv(channels, block), sequences
    return conv1d_kernel[grid](x, states, weights, lines, out, channels, weights.shape[1], block)


def case(random, sequences=3, channels=2500, width=4):
    shapes = {"x": (sequences, channels), "states": (sequences + 1, channels, width - 1), "weights": (channels, width)}
    given = {name: random.normal(size=shape).astype(np.float16) for name, shape in shapes.items()}
    lines = random.permutation(sequences + 1)[:sequences].astype(np.int32)
    window = np.concatenate([given["states"][lines], given["x"][..., None]], axis=2).astype(np.float64)
    y, states = (window * given["weights"]).sum(axis=2), given["states"].copy()
    states[lines] = window[..., 1:]
    expected = {"out": y / (1 + np.exp(-y)), "states": states}
    return {**given, "lines": lines, "out": np.zeros_like(given["x"])}, expected, 2e-3


if __name__ == "__main__":
    check(conv1d, case)
