"""Each folder of src includes only those before it."""

import re
from pathlib import Path

SOURCES = Path(__file__).parents[1] / "src"
ORDER = (
    "base ir analysis machine lower layout schedule emit eval capture triton cuda ascend sim explain runtime".split()
)


def test_dependencies_point_one_way():
    assert {folder.name for folder in SOURCES.iterdir()} == set(ORDER)
    for path in SOURCES.glob("**/*.[ch]"):
        own = ORDER.index(path.relative_to(SOURCES).parts[0])
        included = set(re.findall(r'^#include "(\w+)/', path.read_text(), re.MULTILINE))
        assert included <= set(ORDER[: own + 1]), path
