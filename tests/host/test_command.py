"""`tilewright run` and `install()`, each in a process of its own."""

import json
import subprocess
import sys

import pytest

SCRIPT = """\
import sys
import numpy as np
import tilelang
import tilelang.language as T

@tilelang.jit(target="cuda")
def count(n):
    Y = T.empty((n,), "int32")
    with T.Kernel(1):
        for i in T.Parallel(n):
            Y[i] = i
    return Y

def total(n):
    return int(count(n).sum())

if __name__ == "__main__":
"""


@pytest.fixture
def python(tmp_path):
    def run(script, *arguments):
        (tmp_path / "script.py").write_text(script)
        return subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True, timeout=120)

    return run


@pytest.fixture
def command(python):
    return lambda script, *arguments: python(script, "-m", "tilewright", "run", *arguments)


@pytest.mark.parametrize("naming", [["script.py"], ["-m", "script"]])
def test_arguments_status_and_report(command, tmp_path, naming):
    script = SCRIPT + "    print(total(4), sys.argv[1:]); sys.exit(3)"
    done = command(script, "--target", "reference", "--report", "report.json", *naming, "--target", "two words")
    assert (done.returncode, done.stdout) == (3, "6 ['--target', 'two words']\n")
    (kernel,) = json.loads((tmp_path / "report.json").read_text())["kernels"]
    assert (kernel["name"], kernel["target"]) == ("count", "reference")
    assert kernel.keys() >= {"compile_ms", "workspace_bytes", "fragments", "loops", "fallbacks", "launches"}


@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_child_processes_are_redirected_and_reported(command, tmp_path, method):
    script = SCRIPT + (
        "    import multiprocessing\n"
        "    total(2)\n"
        f"    with multiprocessing.get_context('{method}').Pool(1) as pool: print(pool.map(total, [3, 5]))"
    )
    done = command(script, "--target", "reference", "--report", "report.json", "script.py")
    assert done.stdout == "[3, 10]\n", done.stderr
    assert len(json.loads((tmp_path / "report.json").read_text())["kernels"]) == 3


def test_pytest_with_workers(command, tmp_path):
    script = (
        SCRIPT + "    pass\n" + "".join(f"def test_{n}(): assert total({n}) == {sum(range(n))}\n" for n in (2, 3, 4))
    )
    done = command(script, "--target", "reference", "--report", "report.json", "-m", "pytest", "-n", "2", "script.py")
    assert "3 passed" in done.stdout, done.stdout + done.stderr
    assert len(json.loads((tmp_path / "report.json").read_text())["kernels"]) == 3


def test_workers_inherit_an_install(python, tmp_path):
    (tmp_path / "library.py").write_text(SCRIPT.replace("cuda", "reference") + "    pass")
    script = """\
if __name__ == "__main__":
    import multiprocessing, tilewright
    tilewright.install(report="report.json")
    from library import total
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(total(2), pool.map(total, [3, 5]))
"""
    done = python(script, "script.py")
    assert done.stdout == "1 [3, 10]\n", done.stderr
    assert len(json.loads((tmp_path / "report.json").read_text())["kernels"]) == 3


def test_an_error_shows_only_the_users_frames(command):
    done = command(SCRIPT + "    total(-1)", "script.py")
    assert done.returncode == 1
    assert "script.py:8: axis 0 has the negative extent -1" in done.stderr
    assert "trace.py" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "give a script"),
        (["--target", "metal", "script.py"], "Choose from reference"),
        (["--report", "no/such/folder", "script.py"], "cannot write"),
        (["--report", "script.py"], "is a script"),
        (["--report", "script.py", "argument"], "is a script"),
        (["absent.py"], "No such file"),
    ],
)
def test_a_bad_command_line(command, tmp_path, arguments, message):
    done = command("pass", *arguments)
    assert (tmp_path / "script.py").read_text() == "pass"
    assert done.returncode == 2 and message in done.stderr and "Traceback" not in done.stderr


def test_install_redirects_upstreams_modules_and_loads_no_framework(python):
    script = """\
import sys, tilewright
tilewright.install()
import tilelang, tilelang.language as T, tilelang.testing
from tilelang.autotuner import *
from tilelang.carver.arch import driver
from tilelang.contrib import nvcc
assert tilelang is tilewright and T is tilewright.language and callable(tilelang.jit) and callable(autotune)
assert tilelang.transform.PassConfigKey is tilewright.PassConfigKey
assert not {"torch", "numpy"} & sys.modules.keys()
assert "libcuda" not in open("/proc/self/maps").read()
print(driver.get_num_sms() > 0, nvcc.parse_compute_version(nvcc.get_target_compute_version()) >= (8, 0))
import tilelang.contrib.hipcc
"""
    done = python(script, "script.py")
    assert done.stdout == "True True\n", done.stderr
    assert "nothing that stands for tilelang.contrib.hipcc" in done.stderr


@pytest.mark.torch
def test_host_memory_stands_in_for_a_device(command):
    script = SCRIPT + (
        "    import torch, torch_npu\n"
        "    host = torch.zeros(2)\n"
        "    torch.set_default_device('cuda')\n"
        "    moved = [host.cuda(), host.to('cuda:0'), host.npu(), torch.zeros(2, device=torch.device('cuda'))]\n"
        "    for tensor in moved: tensor += 1\n"
        "    torch.nn.Linear(2, 2).cuda()(moved[0]).sum().backward()\n"
        "    torch.randn(2, device='npu', generator=torch.Generator('cuda'))\n"
        "    torch.cuda.synchronize()\n"
        "    print(torch.cuda.is_available(), moved[0].is_cuda, host.tolist(), count(3))"
    )
    done = command(script, "--target", "reference", "script.py")
    assert done.stdout == "True True [0.0, 0.0] tensor([0, 1, 2], dtype=torch.int32)\n", done.stderr
    assert done.stderr == "tilewright: host memory and the reference evaluator stand in for the script's device\n"


@pytest.mark.torch
def test_torch_compile_follows_the_stand_in(command):
    script = """\
import torch
add = torch.compile(lambda x: x + torch.ones(2, device="cuda"), backend="eager", fullgraph=True)
print(add(torch.ones(2).cuda()).tolist())
"""
    done = command(script, "--target", "reference", "script.py")
    assert done.stdout == "[2.0, 2.0]\n", done.stderr
