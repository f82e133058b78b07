"""Follows docs/tutorial.md. Output must match what it quotes, numbers aside."""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from softmax import softmax

import tilewright

PAGE = (Path(__file__).parent.parent / "docs" / "tutorial.md").read_text()
FILES = {name: text for text, name in re.findall(r"```(?:python|c)\n((?:#|//) (\S+)\n.*?)```", PAGE, re.DOTALL)}
STEPS = re.findall(r"```sh\n(.*?)```(?:\n\n```text\n(.*?)```)?", PAGE, re.DOTALL)
SHELL = f"""set -e
python() {{ "{sys.executable}" "$@"; }}
tilewright() {{ python -m tilewright "$@"; }}
cc() {{ command {os.environ.get("CC", "cc")} "$@"; }}
"""


def gist(text):
    return " ".join(re.sub(r"[\d.]+", "#", text).split())


def follow(folder, steps):
    assert steps
    for name, text in FILES.items():
        (folder / name).write_text(text)
    for commands, quoted in steps:
        done = subprocess.run(["bash", "-c", SHELL + commands], cwd=folder, capture_output=True, text=True)
        print(commands, done.stdout)
        assert done.returncode == 0, done.stderr
        assert gist(quoted) in gist(done.stdout)


def steps_with(*words):
    return [step for step in STEPS if any(word in step[0] for word in words)]


def test_the_steps_on_the_a2(tmp_path):
    follow(tmp_path, steps_with("ascend-a2"))
    assert (tmp_path / "swiglu.html").exists()


def test_the_export(tmp_path):
    try:
        tilewright.lower(softmax.get_tir(M=1, N=8), "cuda").get_cubins()
    except tilewright.SetupError:
        pytest.skip("needs NVRTC")
    follow(tmp_path, steps_with("export.py"))


def test_the_steps_on_a_gpu(tmp_path):
    if not (tilewright.gpu_count() and find_spec("torch") and shutil.which("nvcc")):
        pytest.skip("needs a GPU, PyTorch and nvcc")
    follow(tmp_path, [("python export.py", ""), *steps_with("needs a GPU")])


def test_no_step_is_left_out():
    assert steps_with("ascend-a2", "export.py", "needs a GPU") == STEPS
