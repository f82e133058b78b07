import importlib
import runpy
from pathlib import Path

import pytest
from harness import compare

from tilewright.targets import OVERRIDE

EXAMPLES = sorted(path.stem for path in (Path(__file__).parent.parent / "examples").glob("*.py"))
IN_TILELANG = [name for name in EXAMPLES if not name.startswith("triton") and name not in ("demo", "harness")]
KERNELS = {"matmul": "matmul_bias_relu", "attention": "causal_attention"}


@pytest.mark.parametrize("name", IN_TILELANG)
def test_example(run, random, name):
    if (name, run.name) == ("cast_fp8", "a2"):
        pytest.skip("the A2 has no fp8")
    example = importlib.import_module(name)
    inputs, expected, tolerance = example.case(random)
    outputs = run(getattr(example, KERNELS.get(name, name)), *inputs)
    compare(inputs[-1] if outputs is None else outputs, expected, tolerance)


@pytest.mark.parametrize("name", ["triton_gemm", "triton_gqa_attention"])
def test_triton_example(run, monkeypatch, capsys, name):
    monkeypatch.setenv(OVERRIDE, run.target)
    runpy.run_module(name, run_name="__main__")
    assert capsys.readouterr().out.startswith("ok")
