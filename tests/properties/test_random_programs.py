"""Random kernels give exactly the evaluator's results on every target, and the evaluator gives NumPy's.

TILEWRIGHT_TEST_ROUNDS=20 runs twenty times as many. hunt.py shrinks a seed that fails.
"""

import os

import pytest
from conftest import Runner
from languages import random_program
from programs import assert_same

import tilewright

ROUNDS = int(os.environ.get("TILEWRIGHT_TEST_ROUNDS", "1"))


def seeds(usual, first=0):
    return pytest.mark.parametrize("seed", range(first, first + usual * ROUNDS))


def program_for(seed, target, language=None):
    program = random_program(seed, target, language)
    print(program.source())  # shown if the test fails
    return program


@seeds(100)
def test_evaluator_agrees_with_numpy(seed):
    program = program_for(seed, "reference")
    assert_same(program.run(Runner("reference")), program.run_in_numpy())


@seeds(8)
@pytest.mark.targets("sm_90", "sm_80", "a2", "gpu", "950")
def test_target_agrees_with_evaluator(run, seed):
    program = program_for(seed + 1000 * ["sm_90", "sm_80", "a2", "gpu", "950"].index(run.name), run.name)
    assert_same(program.run(run), program.run(Runner("reference")))


@seeds(30)
def test_evaluator_agrees_with_numpy_on_work_by_hand(seed):
    program = program_for(seed, "reference", "by-hand")
    assert_same(program.run(Runner("reference")), program.run_in_numpy())


@seeds(3, first=9)
@pytest.mark.targets("sm_90", "gpu", "950")
def test_target_agrees_with_numpy_on_work_by_hand(run, seed):
    program = program_for(seed, run.name, "by-hand")
    assert_same(program.run(run), program.run_in_numpy())


@seeds(100, first=100)
def test_none_is_refused(seed):
    program = program_for(seed, "sm_90")
    for arch in ("sm_90", "sm_80"):
        first, second = (program.compile(f"cuda -arch={arch}") for _ in range(2))
        assert first.get_kernel_source() == second.get_kernel_source()


@seeds(3)
@pytest.mark.parametrize("arch", ["sm_90", "sm_80"])
def test_nvrtc_accepts_the_source(seed, arch):
    kernel = program_for(seed, arch).compile(f"cuda -arch={arch}")
    try:
        (cubin,) = kernel.get_cubins()
    except tilewright.TilewrightError as error:
        if "was not found" in str(error):
            pytest.skip("needs NVRTC")
        raise
    assert cubin.startswith(b"\x7fELF")
