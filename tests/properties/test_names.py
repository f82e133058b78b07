"""Whatever the user calls things, and wherever a kernel is written, it behaves as a plain one does."""

import codecs
import keyword
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from programs import defined

import tilewright
import tilewright.language as T
import tilewright.triton as triton
import tilewright.triton.language as tl

ON_CHIPS = pytest.mark.targets("sm_90", "a2", "950", "gpu")
SOURCES = Path(__file__).parents[2] / "src"
KERNEL = """
@T.prim_func
def kernel(A_: T.Tensor((64, 64), "float16"), C_: T.Tensor((64, 64)), N_: T.Tensor((2,), "int32")):
    with T.Kernel(1, threads=128):
{names}
        a_, c_ = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
        s_ = T.alloc_fragment((64,), "float32")
        T.clear(c_)
        for k_ in T.Pipelined(2, num_stages=2):
            T.copy(A_, a_)
            T.gemm(a_, a_, c_)
        T.reduce_max(c_, s_)
        for i_, j_ in T.Parallel(64, 64):
            C_[i_, j_] = T.floor(T.sqrt(T.exp(c_[i_, j_] - s_[i_]))) + T.abs(T.min(N_[0] // -3, 0))
        assert N_[0] < 9, "large"
        N_[1] = {total}
"""


def kernel_with(names):
    lines = [f"        {name} = N_[0] + {at}" for at, name in enumerate(names)]
    return defined(KERNEL.format(names="\n".join(lines), total=" + ".join(["0", *names])), T=T)


def words_around(run):
    """Those of the emitted source, and the macros of what it is built against."""
    text = tilewright.compile(kernel_with([]), target=run.target).get_kernel_source()
    words = set(re.findall(r"\b[A-Za-z_]\w*", re.sub(r'//.*|"[^"]*"', "", text)))
    for header in (SOURCES / "sim" / "host").glob("*.hpp"):
        words |= set(re.findall(r"#define (\w+)", header.read_text()))
    words |= {"M_PI", "CUDART_VERSION", "NULL", "FLT_MAX", "INT8_MAX", "SIZE_MAX", "__CUDA_ARCH__", "main", "std"}
    return sorted(word for word in words if not keyword.iskeyword(word) and word != "T" and not word.endswith("_"))


@ON_CHIPS
def test_no_name_collides_with_the_source_around_it(run):
    names = words_around(run)
    a, n = np.eye(64, dtype=np.float16), np.array([1, 0], np.int32)
    c = run(kernel_with(names), a, n, out_idx=1)
    assert_array_equal(c, a + 1)
    assert n[1] == sum(range(1, len(names) + 1))


HOSTILE = [
    'x; asm("trap;"); //',
    "*/ #error injected /*",
    "\n#error injected\n",
    "line ends in a backslash \\",
    '"); injected("',
    "??/ %n %s {0} `tick`",
    "\0after a zero",
    "名字\u202e",
]


@ON_CHIPS
def test_text_stays_text(run):
    def build(text):
        size = T.dynamic(text.replace(",", "").replace("\0", "").replace(" ", "_").replace("\n", "_"))

        def main(X: T.Tensor((size,), "int32")):
            with T.Kernel(1, threads=32):
                for each in HOSTILE:
                    assert X[0] < 100, each
                X[0] += size

        main.__name__ = text
        return T.prim_func(main)

    x = np.zeros(3, np.int32)
    for text in HOSTILE[:2] if run.name != "sm_90" else HOSTILE:
        run(build(text), x)
        code = re.sub(r'"(\\.|[^"\\])*"|//.*', "", run.kernel.get_kernel_source())
        assert "#error" not in code and "injected(" not in code and "trap;" not in code
    assert x[0] == 3 * (len(HOSTILE) if run.name == "sm_90" else 2)


# tests/host/test_source_files.py does the same for TileLang's files.

TRITON = '''\
import tilewright.triton as triton
import tilewright.triton.language as tl


def build(step):
    class Holder:
        @staticmethod
        @triton.jit
        def helper(total):
            return total + step

        @triton.jit
        def main(Values, COUNT: tl.constexpr):  # 输入
            """Adds a step.
A line at the margin.
            """
# 每个线程处理一个元素
            lanes = tl.arange(0, \\
  COUNT)
            total = Holder.helper(tl.load(Values + lanes))
            tl.store(Values + lanes, total)  # 写回

    return Holder.main
'''

VARIANTS = {
    "plain": TRITON.encode(),
    "crlf": TRITON.replace("\n", "\r\n").encode(),
    "bom": codecs.BOM_UTF8 + TRITON.encode(),
    "tabs": TRITON.replace("    ", "\t").encode(),
    "gbk": ("# coding: gbk\n" + TRITON).encode("gbk"),
    "postponed annotations": ("from __future__ import annotations\n" + TRITON).encode(),
    "chinese names": TRITON.replace("Values", "数值").replace("total", "总和").replace("main", "主").encode(),
    "keywords of c": TRITON.replace("Values", "float").replace("total", "threadIdx").replace("main", "int").encode(),
    "words of the IR": TRITON.replace("Values", "tensor").replace("total", "f32").replace("lanes", "select").encode(),
}


def check_steps(launch, build):
    values = np.arange(4, dtype=np.int32)
    for step in (1, 10):
        launch(build(step), (1,), values, 4)
    assert values.tolist() == [11, 12, 13, 14]


@pytest.mark.targets("reference")
@pytest.mark.parametrize("variant", VARIANTS)
def test_a_triton_kernel_in_a_class_in_a_closure_in_any_file(launch, tmp_path, variant):
    path = tmp_path / '内核 "one" %s.py'
    path.write_bytes(VARIANTS[variant])
    check_steps(launch, runpy.run_path(str(path))["build"])


@pytest.mark.targets("reference", "sm_90", "a2")
def test_a_triton_kernel_in_a_notebook_cell(launch):
    check_steps(launch, defined(VARIANTS["chinese names"].decode() + "kernel = build\n"))


@pytest.mark.targets("reference")
def test_kernels_in_a_method_read_its_object(call):
    class Layer:
        def __init__(self, step):
            self.__step = step

        def kernels(self):
            @tilewright.jit
            def first(X):
                X: T.Tensor((4,), "int32")
                with T.Kernel(1):
                    for i in T.Parallel(4):
                        X[i] += self.__step

            @triton.jit
            def second(X):
                lanes = tl.arange(0, 4)
                tl.store(X + lanes, tl.load(X + lanes) * self.__step)

            return first, second[(1,)]

    values = np.arange(4, dtype=np.int32)
    for step in (2, 3):
        for kernel in Layer(step).kernels():
            call(kernel, values)
    assert_array_equal(values, ((np.arange(4) + 2) * 2 + 3) * 3)
