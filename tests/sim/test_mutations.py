import pytest
from mutations import CASES, Mutants


@pytest.mark.parametrize(("target", "name"), [(target, name) for target, cases in CASES.items() for name in cases])
def test_every_wait_is_missed_when_it_is_removed(target, name):
    assert Mutants(target, name).survivors() == []


def test_a_lost_order_is_found_even_if_the_flags_still_balance():
    mutants = Mutants("ascend-a2", "softmax")
    assert mutants.waits_in_loops
    assert mutants.survivors(with_signals=True) == []
