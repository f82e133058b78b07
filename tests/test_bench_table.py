"""The benchmark's summary cannot call a goal met by leaving out a row."""

import runpy
from pathlib import Path

import pytest

summary = runpy.run_path(str(Path(__file__).parent.parent / "bench" / "gpu" / "table.py"))["summary"]


def row(name, ours, **more):
    contenders = {"tilewright": ours, "cuBLAS": {"us": [100, 200, 100]}}
    facts = {"family": "Large GEMM", "operations": 1, "is_large": True, "is_in_means": True}
    return {"name": name, "contenders": contenders, **facts, **more}


@pytest.mark.parametrize(
    ("second", "verdict", "has_fault"),
    [
        (row("b", {"us": [104, 208, 900]}), "| 2 | 1.096 | 0.962, b | mean 1.00, least 0.95 | met |", False),
        (row("b", {"us": [110, 220, 110]}), "| 2 | 1.066 | 0.909, b | mean 1.00, least 0.95 | missed |", False),
        (
            row("b", {"failures": {"": "wrong result"}}),
            "| 1 | 1.250 | 1.250, a | mean 1.00, least 0.95 | missed |",
            True,
        ),
        (row("b", {}, error="lost", contenders={}), "missed |", True),
    ],
    ids=["met", "one is slow", "one is wrong", "one is lost"],
)
def test_the_verdict(second, verdict, has_fault):
    text = summary([row("a", {"us": [80, 160, 80]}), second])
    assert next(line for line in text.splitlines() if "of cuBLAS" in line).endswith(verdict)
    assert ("FAULT" in text) == has_fault
