import re
import runpy
from pathlib import Path

import pytest

from tilewright import language
from tilewright.ascend import language as language_950

DOCS = Path(__file__).parent.parent / "docs"
NAMES = {"language.md": vars(language), "language-ascend.md": vars(language) | vars(language_950)}


@pytest.mark.parametrize("page", [*NAMES, "transform.md", "triton.md", "tuning.md", "../README.md"])
def test_the_examples_run(page, tmp_path):
    examples = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    assert examples
    for i, example in enumerate(examples):
        (tmp_path / f"example{i}.py").write_text(example)
        runpy.run_path(str(tmp_path / f"example{i}.py"))


@pytest.mark.parametrize("page", NAMES)
def test_the_names_that_are_documented_exist_and_the_unsupported_do_not(page):
    parts = (DOCS / page).read_text().split("## Not supported")
    supported, unsupported = (set(re.findall(r"\bT\.(\w+)", part)) for part in parts)
    assert supported - NAMES[page].keys() == set()
    assert unsupported & NAMES[page].keys() == set()
