import re
import runpy
from pathlib import Path

import tilewright.language as T

LANGUAGE = (Path(__file__).parent.parent / "docs" / "language.md").read_text()


def test_the_languages_example_runs(tmp_path):
    (example,) = re.findall(r"```python\n(.*?)```", LANGUAGE, re.DOTALL)
    (tmp_path / "example.py").write_text(example)
    runpy.run_path(str(tmp_path / "example.py"))


def test_the_names_that_are_documented_exist_and_the_unsupported_do_not():
    supported, unsupported = (set(re.findall(r"\bT\.(\w+)", part)) for part in LANGUAGE.split("## Not supported"))
    assert supported - vars(T).keys() == set()
    assert unsupported & vars(T).keys() == set()
