"""What the 950 dialect's hints do to a schedule."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright
import tilewright.ascend.language as T

pytestmark = pytest.mark.targets("a2")


def moving_rows(hint):
    """Each trip doubles one row in place. Only the list of rows says whether two trips meet."""

    @T.prim_func
    def main(Rows: T.Tensor((4,), "int32"), X: T.Tensor((4, 64))):
        with T.Kernel(1):
            x, y = T.alloc_shared((4, 64), "float32"), T.alloc_shared((4, 64), "float32")
            for i in range(4):
                if hint == "exact":
                    T.assume_no_conflict(X[Rows[i], :], level=0, cross=True)
                elif hint == "partial":
                    T.assume_no_conflict(X[Rows[i], 0:32], level=0, cross=True)
                elif hint == "within":
                    T.assume_no_conflict(X, cross=False)
                elif hint == "overruled":
                    T.assume_no_conflict(X)
                    T.assume_conflict(X)
                T.copy(X[Rows[i], :], x[i, :])
                with T.SimtVF():
                    for j in T.Parallel(64):
                        y[i, j] = 2 * x[i, j]
                T.copy(y[i, :], X[Rows[i], :])

    return main


def test_a_true_promise_removes_a_flag_and_a_false_one_is_caught(run):
    x = np.ones((4, 64), np.float32)
    run(moving_rows("exact"), np.int32([2, 0, 3, 1]), x)
    assert_array_equal(x, 2)
    assert "from=vector_mte3 to=vector_mte2" not in run.kernel.get_ir("insert-sync")
    with pytest.raises(tilewright.LaunchError, match="race on"):
        run.launch(np.int32([2, 2, 3, 1]), x)


@pytest.mark.parametrize("hint", [None, "partial", "within", "overruled"])
def test_any_other_hint_leaves_the_dependence(run, hint):
    x = np.ones((4, 64), np.float32)
    run(moving_rows(hint), np.int32([2, 2, 3, 2]), x)
    assert x[:, 0].tolist() == [1, 1, 8, 2]
