"""The rows that memory bounds, each beside a device copy of as many bytes, and the guarded copy."""

from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec

import torch
from problem import Problem, configurations, normal
from torch.nn import functional

# For each width, the rows and threads of a block.
BY_ROWS = {
    4096: [(1, 128), (1, 256), (1, 512), (4, 256)],
    2560: [(1, 64), (1, 128), (1, 256), (2, 128)],
    576: [(1, 64), (2, 64), (4, 64), (4, 128)],
    229: [(1, 32), (2, 64), (4, 64), (8, 64), (16, 128)],
}


def by_rows(width):
    return configurations("rows threads", *BY_ROWS[width])


def by_groups(width):
    return configurations("rows threads", (8, 64), (16, 64), (16, 128), (16, 256))


def by_squares(width):
    return configurations("block threads", (32, 128), (64, 256), (64, 512), (128, 512))


def by_parts_of_rows(width):
    if width <= 1024:
        return [config | {"block_k": width} for config in by_rows(width)]
    return configurations("rows threads block_k", (1, 128, width), (2, 256, width), (2, 128, 512), (8, 128, 512))


def quantised(x):
    padded = functional.pad(x, (0, -x.shape[1] % 128))
    scale = padded.abs().unflatten(1, (-1, 128)).amax(2).clamp(min=1e-4) / 448
    return x / scale.repeat_interleave(128, 1)[:, : x.shape[1]], scale


# The type, how many vectors come with the matrix, the configurations, the reference, and its tolerance.
KERNELS = {
    "softmax": (torch.float32, 0, by_rows, lambda x: [x.softmax(1)], 1e-4),
    "rms_norm": (torch.float16, 1, by_rows, lambda x, w: [functional.rms_norm(x, w.shape, w, 1e-6)], 4e-3),
    "layer_norm": (torch.float16, 2, by_rows, lambda x, w, b: [functional.layer_norm(x, w.shape, w, b)], 4e-3),
    "cast_fp8": (torch.float32, 0, by_groups, quantised, 0.07),
    "transpose": (torch.float32, 0, by_squares, lambda x: [x.T], 0),
    "gemv": (torch.float16, 1, by_parts_of_rows, lambda a, x: [a @ x], 4e-3),
}


@dataclass
class MemoryBound(Problem):
    kernel: str
    width: int
    input_bytes: int = 1 << 28
    family = "Memory-bound"

    def __post_init__(self):
        self.name = f"{self.kernel} {self.width}"
        self.dtype, self.vectors, configs, _, self.tolerance = KERNELS[self.kernel]
        self.height = self.input_bytes // self.dtype.itemsize // self.width // 128 * 128
        self.sources = {
            "tilelang": (self.kernel, configs(self.width)),
            "triton": ("triton_memory_bound", configs(self.width)),
        }
        size = self.dtype.itemsize
        written = {"cast_fp8": self.width + 4 * -(-self.width // 128), "gemv": size}.get(self.kernel, self.width * size)
        self.bytes_moved = (self.height + self.vectors) * self.width * size + self.height * written
        if self.kernel == "transpose":
            self.sources["tilelang"][1].extend(config | {"padding": 1} for config in by_squares(self.width)[:3])

    def inputs(self):
        vectors = [normal(self.width, dtype=self.dtype) for _ in range(self.vectors)]
        return normal(self.height, self.width, dtype=self.dtype), *vectors

    def expected(self, *inputs):
        return KERNELS[self.kernel][3](*[each.float() for each in inputs])

    def half_of_the_bytes(self, matrix):
        return matrix.flatten()[: self.bytes_moved // 512 * 256 // matrix.itemsize]

    def libraries(self, matrix, *vectors):
        return {"a copy": {"": self.half_of_the_bytes(matrix).clone}}

    def expected_of_libraries(self, inputs, expected):
        return [self.half_of_the_bytes(inputs[0])]

    def tilelang(self, module, *inputs, **config):
        return partial(getattr(module, self.kernel), *inputs, **config)

    triton = tilelang


BY_HAND = """
extern "C" __global__ void by_hand(const float4 *__restrict__ source, const float *__restrict__ guard, float4 *target) {
    int row = blockIdx.x * 2 + threadIdx.x / 128, first = row * 640 + threadIdx.x % 128;
    if (guard[row] < 0) return;
#pragma unroll
    for (int i = 0; i < 5; i++) target[first + 128 * i] = source[first + 128 * i];
}"""


@dataclass
class GuardedCopy(Problem):
    """Beside a hand-written kernel, if CuPy is installed. It is a known fault of TileLang, so no mean counts it."""

    height: int
    family = "Guarded copy"
    tolerance = 0
    is_in_means = False

    def __post_init__(self):
        self.name = f"{self.family} {self.height}x2560"
        self.bytes_moved = self.height * 2560 * 8
        self.sources = {"tilelang": ("guarded_copy", [{}])}

    def inputs(self):
        return normal(self.height, 2560, dtype=torch.float32), torch.rand(self.height), torch.zeros(self.height, 2560)

    def expected(self, source, guard, target):
        return [source]

    def libraries(self, *inputs):
        if not find_spec("cupy"):
            return {}
        import cupy

        by_hand, pointers = cupy.RawKernel(BY_HAND, "by_hand"), tuple(each.data_ptr() for each in inputs)
        return {"by hand": {"": lambda: (by_hand((self.height // 2,), (256,), pointers), inputs[-1])[1]}}

    def tilelang(self, module, *inputs):
        return lambda: (module.guarded_copy(*inputs), inputs[-1])[1]


ROWS = [*(MemoryBound(kernel, width) for kernel in KERNELS for width in BY_ROWS), GuardedCopy(2), GuardedCopy(16384)]
