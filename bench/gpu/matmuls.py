"""The rows that multiply matrices."""

import itertools
import math
from dataclasses import dataclass
from functools import partial

import torch
from problem import Problem, configurations, kernel_type, normal, returning, short_name

TILE = "block_m block_n block_k stages threads"
MULTIPROCESSORS = 132
FP8 = torch.float8_e4m3fn


@dataclass
class Gemm(Problem):
    m: int
    n: int
    k: int
    dtype: torch.dtype = torch.float16
    family = "Large GEMM"
    is_large = True

    def __post_init__(self):
        self.name = f"{self.family} {short_name(self.dtype)} {self.m}x{self.n}x{self.k}"
        self.operations = 2 * self.m * self.n * self.k
        self.out_dtype = torch.bfloat16 if self.dtype == FP8 else self.dtype
        self.tolerance = {torch.float16: 0.01, torch.bfloat16: 0.02, FP8: 0.05}[self.dtype]
        self.depth = 128 // self.dtype.itemsize

    def fitted_tiles(self):
        """The two tiles that waste least in the last wave and at the edges."""

        def elements_in_turn(tile):
            rows, columns = tile
            return math.ceil(math.ceil(self.m / rows) * math.ceil(self.n / columns) / MULTIPROCESSORS) * rows * columns

        return sorted([(256, 192), (256, 160), (128, 256), (128, 224), (128, 192)], key=elements_in_turn)[:2]

    @property
    def sources(self):
        wide, tall, square = (128, 256, self.depth), (256, 128, self.depth), (128, 128, self.depth)
        tiles = (*wide, 3, 256, True), (*wide, 4, 256, True), (*wide, 4, 256, False), (*tall, 4, 256, True)
        fitted = [(*tile, self.depth, 3 if tile == (256, 192) else 4, 256, True) for tile in self.fitted_tiles()]
        tiles += tuple(each for each in fitted if each[:3] != wide)
        in_triton = (*wide, 3, 256), (*wide, 4, 256), (*tall, 4, 256), (*square, 3, 128)
        return {
            "tilelang": ("gemm", configurations(f"{TILE} staged", *tiles)),
            "triton": ("triton_gemm", configurations(TILE, *in_triton)),
        }

    def inputs(self):
        return normal(self.m, self.k, dtype=self.dtype), normal(self.n, self.k, dtype=self.dtype)

    def expected(self, a, b):
        return [a.float() @ b.float().T]

    def libraries(self, a, b):
        if self.dtype != FP8:
            return {"cuBLAS": {"": lambda: a @ b.T}}
        one = torch.ones((), device=a.device)
        product = partial(torch._scaled_mm, a, b.T, one, one, out_dtype=self.out_dtype)
        return {"cuBLAS": {f"use_fast_accum={fast}": partial(product, use_fast_accum=fast) for fast in (False, True)}}

    def tilelang(self, module, a, b, **config):
        types = {"dtype": kernel_type(module, self.dtype), "out_dtype": kernel_type(module, self.out_dtype)}
        return partial(module.gemm, a, b, **types, **config)

    def triton(self, module, a, b, **config):
        return returning(partial(a.new_empty, (self.m, self.n), dtype=self.out_dtype), module.gemm, a, b, **config)


class SkinnyGemm(Gemm):
    family = "Skinny GEMM"
    is_large = False

    @property
    def sources(self):
        one, two = self.depth, 2 * self.depth
        tiles = (128, 64, two, 4, 256), (128, 64, one, 6, 128), (64, 64, two, 3, 128), (64, 128, two, 4, 128)
        configs = configurations(TILE, *tiles)
        return {"tilelang": ("gemm", configs), "triton": ("triton_gemm", configs)}


class SplitGemm(SkinnyGemm):
    """The time includes clearing the float32 result."""

    @property
    def sources(self):
        small = (16, 64, 128, 4, 128, 2), (16, 128, 128, 4, 128, 4), (64, 128, 128, 4, 128, 2), (64, 64, 128, 3, 128, 2)
        large = (
            (128, 128, 64, 5, 256, 4),
            (128, 64, 128, 4, 256, 2),
            (128, 128, 128, 3, 256, 4),
            (64, 128, 64, 4, 128, 4),
        )
        return {"tilelang": ("gemm_split_k", configurations(f"{TILE} splits", *(small if self.m <= 16 else large)))}

    def tilelang(self, module, a, b, **config):
        zeros = partial(a.new_zeros, (self.m, self.n), dtype=torch.float32)
        return returning(zeros, module.gemm_split_k, a, b, dtype=kernel_type(module, self.dtype), **config)


class FusedGemm(Gemm):
    """With a bias and a ReLU, which cuBLAS is spared."""

    family = "Fused GEMM"
    is_large = False

    @property
    def sources(self):
        tiles = (128, 256, 64, 3, 256), (128, 256, 64, 4, 256), (256, 128, 64, 4, 256)
        return {"tilelang": ("matmul", configurations(TILE, *tiles))}

    def inputs(self):
        return normal(self.m, self.k), normal(self.k, self.n), normal(self.n, dtype=torch.float32)

    def expected(self, a, b, bias):
        return [torch.relu(a.float() @ b.float() + bias)]

    def libraries(self, a, b, bias):
        return {"cuBLAS": {"": lambda: a @ b}}

    def expected_of_libraries(self, inputs, expected):
        return [inputs[0].float() @ inputs[1].float()]

    def tilelang(self, module, *inputs, **config):
        return partial(module.matmul_bias_relu, *inputs, **config)


@dataclass
class GroupedGemm(Problem):
    """cuBLAS makes a call for each group."""

    counts: tuple
    n: int
    k: int
    family = "Grouped GEMM"

    def __post_init__(self):
        self.name = f"{self.family} fp16 {sum(self.counts)}x{self.n}x{self.k} in {len(self.counts)}"
        self.operations = 2 * sum(self.counts) * self.n * self.k
        tiles = (128, 256, 64, 4, 256), (128, 128, 64, 3, 128), (128, 128, 64, 5, 256), (64, 256, 64, 4, 128)
        self.sources = {"tilelang": ("grouped_gemm", configurations(TILE, *tiles))}

    def inputs(self):
        return normal(sum(self.counts), self.k), normal(len(self.counts), self.n, self.k)

    def expected(self, a, b):
        return [torch.cat([rows.float() @ b[i].float().T for i, rows in enumerate(a.split(self.counts))])]

    def libraries(self, a, b):
        def each_group(rows, weights, c):
            for operands in zip(rows, weights, c.split(self.counts), strict=True):
                torch.mm(*operands[:2], out=operands[2])

        empty = partial(a.new_empty, (len(a), self.n))
        return {"cuBLAS": {"": returning(empty, each_group, a.split(self.counts), b.mT.unbind())}}

    def tilelang(self, module, a, b, **config):
        bands = torch.from_numpy(module.bands_of(self.counts, config["block_m"])).to(a.device)
        return partial(module.grouped_gemm, a, b, bands, **config)


@dataclass
class W4A16(Problem):
    """cuBLAS gets the weights as float16."""

    m: int
    n: int
    k: int
    family = "W4A16"

    def __post_init__(self):
        self.name = f"{self.family} {self.m}x{self.n}x{self.k}"
        self.operations = 2 * self.m * self.n * self.k
        small = (16, 64, 4, 128), (16, 64, 8, 128), (16, 128, 4, 256)
        large = (128, 128, 3, 256), (256, 128, 2, 256), (128, 64, 2, 128)
        tiles = configurations("block_m block_n stages threads", *(small if self.m <= 16 else large))
        self.sources = {"tilelang": ("gemm_w4a16", tiles)}

    def inputs(self):
        packed = torch.randint(256, (self.n, self.k // 2), dtype=torch.uint8)
        return normal(self.m, self.k), packed, (torch.rand(self.k // 128, self.n) * 0.09 + 0.01).half()

    def weights(self, packed, scale):
        return (torch.stack([packed & 15, packed >> 4], 2).flatten(1).half() - 8) * scale.T.repeat_interleave(128, 1)

    def expected(self, a, *quantised):
        return [a.float() @ self.weights(*quantised).float().T]

    def libraries(self, a, *quantised):
        return {"cuBLAS": {"": partial(torch.mm, a, self.weights(*quantised).T)}}

    def tilelang(self, module, *inputs, **config):
        return partial(module.gemm_w4a16, *inputs, **config)


ROWS = [
    *(
        Gemm(size, size, size, dtype)
        for dtype, size in itertools.product([torch.float16, torch.bfloat16, FP8], [4096, 8192])
    ),
    Gemm(5000, 7184, 3088),
    Gemm(3000, 11008, 4112, torch.bfloat16),
    Gemm(5000, 7184, 6160, FP8),
    SplitGemm(128, 4096, 14336),
    SplitGemm(16, 8192, 8192, torch.bfloat16),
    SkinnyGemm(128, 8192, 8192, FP8),
    FusedGemm(4096, 4096, 4096),
    FusedGemm(8192, 8192, 8192),
    GroupedGemm((1530, 310, 977, 2048, 64, 1200, 763, 1300), 4096, 4096),
    W4A16(16, 16384, 8192),
    W4A16(2048, 8192, 8192),
]
