import re
from collections import Counter

import pytest
from mutations import CASES, Mutants

# Waits that order nothing, which docs/validation.md explains.
SPARE = {
    ("ascend-950", "softmax"): {"asc_mem_bar": 1},
    ("ascend-950", "attention"): {"asc_mem_bar": 1},
    ("cuda -arch=sm_90", "attention"): {"tw_event_wait": 2, "tw_wgmma_begin": 1},
}


@pytest.mark.parametrize(("target", "name"), [(target, name) for target, cases in CASES.items() for name in cases])
def test_every_wait_is_missed_when_it_is_removed(target, name):
    survivors = Mutants(target, name).survivors()
    assert Counter(re.search(r"[a-z_]+", line)[0] for line in survivors) == Counter(SPARE.get((target, name))), (
        survivors
    )


def test_a_lost_order_is_found_even_if_the_flags_still_balance():
    mutants = Mutants("ascend-a2", "softmax")
    assert mutants.waits_in_loops
    assert mutants.survivors(with_signals=True) == []


def test_a_barrier_in_a_simd_function_is_missed():
    mutants = Mutants("ascend-950", "attention")
    assert any(mutants.is_reported(number) for number, line in mutants.waits.items() if "asc_mem_bar" in line)
