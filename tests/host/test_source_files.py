"""Capture reads the user's source, which comes in whatever form Python accepts."""

import codecs
import linecache
import runpy

import numpy as np
import pytest

import tilewright

SOURCE = '''\
import tilewright
import tilewright.language as T


def build(count):
    @T.prim_func
    def main(
        Values: T.Tensor((count,), "int32"),  # 输入
    ):
        """Adds one.
A line at the margin.
        """
        with T.Kernel(1):
# 每个线程处理一个元素
            for i in T.Parallel(count):
                total = Values[i] + \\
  1
                Values[i] = total  # 写回
                assert total < 100, "太大了 \\"*/ %s\\n"
            pass

    return main
'''

VARIANTS = {
    "plain": SOURCE.encode(),
    "crlf": SOURCE.replace("\n", "\r\n").encode(),
    "bom": codecs.BOM_UTF8 + SOURCE.encode(),
    "tabs": SOURCE.replace("    ", "\t").encode(),
    "gbk": ("# coding: gbk\n" + SOURCE).encode("gbk"),
    "form feed": SOURCE.replace("\n\n\n", "\n\f\n").replace("写回", "a\u2028b\fc").encode(),
    "no last newline": SOURCE.rstrip().encode(),
    "postponed annotations": ("from __future__ import annotations\n" + SOURCE).encode(),
    "chinese names": SOURCE.replace("Values", "数值").replace("total", "总和").replace("main", "主").encode(),
    "keywords of c": SOURCE.replace("Values", "float").replace("total", "threadIdx").replace("main", "int").encode(),
}


def check(kernel, path, lines):
    values = np.arange(4, dtype=np.int32)
    kernel(values)
    assert values.tolist() == [1, 2, 3, 4]
    with pytest.raises(tilewright.LaunchError, match="太大了") as caught:
        kernel(values + 100)
    assert caught.value.file == str(path) and b"assert" in lines[caught.value.line - 1]


@pytest.mark.parametrize("variant", VARIANTS)
def test_file(tmp_path, variant):
    path = tmp_path / '内核 "one" %s.py'
    path.write_bytes(VARIANTS[variant])
    function = runpy.run_path(str(path))["build"](4)
    check(tilewright.compile(function, target="reference"), path, VARIANTS[variant].splitlines())


@pytest.mark.parametrize("variant", ["chinese names", "keywords of c"])
def test_names_and_text_survive_in_emitted_source(run, tmp_path, variant):
    path = tmp_path / '内核 "one" %s.py'
    path.write_bytes(VARIANTS[variant])
    values = np.arange(4, dtype=np.int32)
    run(runpy.run_path(str(path))["build"](4), values)
    assert values.tolist() == [1, 2, 3, 4]


def test_notebook_cell(monkeypatch):
    name, namespace = "<cell 1>", {}
    monkeypatch.setitem(linecache.cache, name, (len(SOURCE), None, SOURCE.splitlines(keepends=True), name))
    exec(compile(SOURCE, name, "exec"), namespace)
    check(tilewright.compile(namespace["build"](4), target="reference"), name, SOURCE.encode().splitlines())
