import pytest
from mutations import CASES, Mutants


@pytest.mark.parametrize(("target", "name"), [(target, name) for target, cases in CASES.items() for name in cases])
def test_every_wait_is_missed_when_it_is_removed(target, name):
    # Each of these two has a barrier in a SIMD function, before a store that registers already order after the load.
    spare = int(target == "ascend-950" and name in ("softmax", "attention"))
    assert ["asc_mem_bar" in line for line in Mutants(target, name).survivors()] == [True] * spare


def test_a_lost_order_is_found_even_if_the_flags_still_balance():
    mutants = Mutants("ascend-a2", "softmax")
    assert mutants.waits_in_loops
    assert mutants.survivors(with_signals=True) == []


def test_a_barrier_in_a_simd_function_is_missed():
    mutants = Mutants("ascend-950", "attention")
    assert any(mutants.is_reported(number) for number, line in mutants.waits.items() if "asc_mem_bar" in line)
