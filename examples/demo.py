"""One fused matmul, unchanged, on two kinds of chip."""

from harness import check
from matmul import case, matmul_bias_relu

for target in ("ascend-a2", "cuda"):
    check(matmul_bias_relu, case, target)
