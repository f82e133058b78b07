"""Planting takes too long for the suite, so this keeps its bugs in step with the passes."""

import pytest
from plant_bugs import BUGS, ROOT


@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.file)
def test_each_bug_has_one_line_to_change(bug):
    assert (ROOT / "src" / bug.file).read_text().count(bug.right) == 1
