import importlib

import pytest
from harness import compare

EXAMPLES = {
    "matmul": "matmul_bias_relu",
    "attention": "causal_attention",
    **{name: name for name in ("softmax", "rms_norm", "layer_norm", "cast_fp8", "transpose", "gemv")},
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_example(run, random, name):
    if (name, run.name) == ("cast_fp8", "a2"):
        pytest.skip("the A2 has no fp8")
    example = importlib.import_module(name)
    inputs, expected, tolerance = example.case(random)
    compare(run(getattr(example, EXAMPLES[name]), *inputs), expected, tolerance)
