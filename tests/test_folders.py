"""Each folder of src includes only those above it in the table of docs/architecture.md."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_dependencies_point_one_way():
    sources, page = ROOT / "src", (ROOT / "docs/architecture.md").read_text()
    order = re.findall(r"`src/(\w+)`(?=[^|\n]* \| )", page.split("## Folders")[1].split("\n## ")[0])
    assert sorted(folder.name for folder in sources.iterdir()) == sorted(order)
    for path in sources.glob("**/*.[ch]"):
        own = order.index(path.relative_to(sources).parts[0])
        included = set(re.findall(r'^#include "(\w+)/', path.read_text(), re.MULTILINE))
        assert included <= set(order[: own + 1]), path
