"""What a row of the table is: inputs, the right answer, the kernels' source, and the libraries that do the same."""

import functools
import importlib.util
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import torch

HERE = Path(__file__).resolve().parent
EXAMPLES = HERE.parent.parent / "examples"
# The compilers of each language, by the module that is imported: ours, then the peer.
COMPILERS = {"tilelang": ("tilewright", "tilelang"), "triton": ("tilewright.triton", "triton")}


@functools.cache
def load(compiler, name):
    """A file of kernels, with the language that it imports meaning the given compiler's."""
    top, language = importlib.import_module(compiler), importlib.import_module(f"{compiler}.language")
    unused = SimpleNamespace(check=None)
    aliases = {"harness": unused, "triton_harness": unused}
    if compiler in COMPILERS["triton"]:
        aliases["tilewright"] = SimpleNamespace(triton=top)
    for spelling in COMPILERS["triton"] if compiler in COMPILERS["triton"] else ["tilewright"]:
        aliases |= {spelling: top, f"{spelling}.language": language}
    path = next(path for folder in (EXAMPLES, HERE) if (path := folder / f"{name}.py").exists())
    spec = importlib.util.spec_from_file_location(f"{compiler}_{name}".replace(".", "_"), path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    with mock.patch.dict(sys.modules, aliases):
        spec.loader.exec_module(module)
    return module


def configurations(names, *values):
    return [dict(zip(names.split(), each, strict=True)) for each in values]


def normal(*shape, dtype=torch.float16):
    return torch.randn(shape).to(dtype)


def short_name(dtype):
    return {torch.float16: "fp16", torch.bfloat16: "bf16", torch.float8_e4m3fn: "fp8"}[dtype]


def kernel_type(module, dtype):
    return getattr(module.T, str(dtype).removeprefix("torch."))


class Problem:
    """A subclass has `family`, `name`, `inputs()`, `expected(*inputs)`, and `operations` or `bytes_moved`.

    `sources` gives each language's file and configurations, which both of its compilers get. The method named after the
    language takes that file as a module, the inputs and a configuration, and returns what runs the kernel.
    """

    tolerance = 0.01
    operations = bytes_moved = None
    is_large = False  # held to the library's speed
    is_in_means = True

    def libraries(self, *inputs):
        """For each library, what runs it in each of its configurations."""
        return {}

    def expected_of_libraries(self, inputs, expected):
        return expected

    def runs(self, inputs, peers):
        """For each contender, what runs it in each configuration. Nothing is compiled until that is called."""
        found = {}
        for language, (name, configs) in self.sources.items():
            for compiler in COMPILERS[language]:
                if compiler.startswith("tilewright") or compiler in peers:
                    bind = functools.partial(getattr(self, language), load(compiler, name), *inputs)
                    found[compiler] = {
                        " ".join(f"{key}={value}" for key, value in config.items()): bind(**config)
                        for config in configs
                    }
        return found


def returning(output, launch, *inputs, **config):
    """For a launcher that takes its output as the last argument."""

    def run():
        result = output()
        launch(*inputs, result, **config)
        return result

    return run
