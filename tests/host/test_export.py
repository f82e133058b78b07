"""Exported kernels, called from C and through ctypes."""

import ctypes
import os
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
from matmul import case, matmul_bias_relu

import tilewright
import tilewright.language as T
import tilewright.triton as triton
import tilewright.triton.language as tl
from tilewright import _core
from tilewright.targets import OVERRIDE

MAIN = """\
#include <stdio.h>
#include "steps.h"

int main(void) {
    float x[] = {1, 2, 3}, y[3];
    const char *error = steps(x, y, 0.5f, 3, TW_HOST, NULL);
    printf("%s %g %g %g\\n", error ? error : "ok", y[0], y[1], y[2]);
    puts(steps(x, NULL, 0.5f, 3, TW_HOST, NULL));
}
"""


@tilewright.jit(target="reference")
def steps(device, double: T.float16):
    """Its names would clash in C, or end a comment."""
    n = T.dynamic("*/n")
    device: T.Tensor((n,), T.float32)
    Y = T.empty((n,), T.float32)
    with T.Kernel(n) as b:
        Y[b] = device[b] * double
    with T.Kernel(n) as b:
        Y[b] += 10
    return Y


@pytest.mark.parametrize("file", ["steps.c", "libsteps.so"])
def test_from_a_c_program(tmp_path, file):
    steps.compile().export(tmp_path / "out" / file)
    (tmp_path / "main.c").write_text(MAIN)
    runtime = [Path(_core.__file__).resolve().with_name("libtilewright.a"), "-lm", "-ldl", "-pthread"]
    command = [
        *shlex.split(os.environ.get("CC", "cc")),
        "-Wall",
        "-Wextra",
        "-Werror",
        "-Iout",
        "main.c",
        f"out/{file}",
    ]
    subprocess.run(command + runtime * (file == "steps.c"), cwd=tmp_path, check=True)
    good, bad = subprocess.check_output("./a.out", cwd=tmp_path, text=True).splitlines()
    assert good == "ok 10.5 11 11.5" and "argument `Y` of `steps` starts at address 0" in bad


def call_exported(run, kernel, path, *arguments):
    """Arrays are updated in place."""
    kernel.export(path, archs=None if run.name == "gpu" else [])
    function = getattr(ctypes.CDLL(path), path.stem)
    function.restype = ctypes.c_char_p
    arrays = {id(x): x for x in arguments if isinstance(x, np.ndarray)}
    moved = {key: tilewright.DeviceArray(x) for key, x in arrays.items() if run.name == "gpu"}
    addresses = {key: ctypes.c_void_p(moved[key].address if moved else x.ctypes.data) for key, x in arrays.items()}
    assert function(*(addresses.get(id(x), x) for x in arguments), 0 if moved else -1, None) is None
    for key, x in moved.items():
        arrays[key][...] = x.numpy()


@pytest.mark.targets("a2", "gpu")
def test_a_matmul(run, random, tmp_path):
    inputs, (expected,), tolerance = case(random)
    kernel = tilewright.compile(matmul_bias_relu.get_tir(*inputs), target=run.target)
    result = np.zeros(expected.shape, np.float16)
    call_exported(run, kernel, tmp_path / "matmul.so", *inputs, result)
    np.testing.assert_allclose(result, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.targets("reference", "gpu")
def test_a_triton_kernel_on_tensors_that_overlap(run, tmp_path, monkeypatch):
    @triton.jit
    def negate(X, Y, n):
        at = tl.program_id(0) * 32 + tl.arange(0, 32)
        tl.store(Y + at, -tl.load(X + at, at < n), at < n)

    monkeypatch.setenv(OVERRIDE, run.target)
    x = np.arange(70, dtype=np.int32)
    call_exported(run, negate.warmup(x, x.copy(), 5, grid=(1,)), tmp_path / "negate.so", x, x, 70, 70, 70, 3)
    assert (x == -np.arange(70)).all()


@pytest.mark.targets("reference")
def test_a_table_of_pointers(run, tmp_path):
    @tilewright.jit(target=run.target)
    def fill(Table: T.Tensor((T.dynamic("n"),), T.ptr), value: T.int32):
        with T.Kernel(Table.shape[0]) as b:
            T.fill(T.make_tensor(Table[b], (4,), "int32"), value)

    x = np.zeros(4, np.int32)
    call_exported(run, fill.compile(), tmp_path / "fill.so", np.array([x.ctypes.data]), 7, 1)
    assert x.tolist() == [7] * 4


@pytest.mark.parametrize(
    ("file", "message"), [("a.txt", "End the name in"), ("a-b.c", "name of a C function"), ("int.c", "name of a C")]
)
def test_a_bad_name(tmp_path, file, message):
    with pytest.raises(tilewright.ArgumentError, match=message):
        steps.compile().export(tmp_path / file)
    assert not any(tmp_path.iterdir())


def test_damage_and_later_formats_are_refused():
    saved = _core.Kernel(steps.get_tir().texts[0], 0, fast_math=True).save([], False)
    assert _core.Kernel(saved).save([], False) == saved and b"fast_math=1" in saved
    for at in range(len(saved)):
        for damaged in (saved[:at], saved[:at] + b"\1" + saved[at + 1 :]):
            with pytest.raises(tilewright.ArgumentError, match="not a saved kernel"):
                _core.Kernel(damaged)
    with pytest.raises(tilewright.SetupError, match="saved in format 9"):
        _core.Kernel(saved.replace(b"1\n1\n", b"1\n9\n", 1))
