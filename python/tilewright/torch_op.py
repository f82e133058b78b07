"""Kernels as PyTorch's custom operators, which `torch.compile` and `torch.export` keep whole.

To learn an operator's output shapes, PyTorch calls it on tensors that have no data. The same function serves for that:
while it runs, a kernel allocates its outputs and launches nothing.
"""

import ast
import functools
import operator
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .capture.values import TensorType
from .errors import ArgumentError
from .kernel import JITKernel
from .tensors import EXPORTERS, rehearsal

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}


def _evaluate(node: ast.expr, names: dict[str, Any]) -> Any:
    """An index expression of the IR, on PyTorch's symbols. Raises KeyError for what they cannot follow."""
    match node:
        case ast.Constant(value):
            return value
        case ast.BinOp(left, op, right):
            return _OPERATORS[type(op)](_evaluate(left, names), _evaluate(right, names))
        case ast.Call(function, operands):
            return _evaluate(function, names)(*[_evaluate(operand, names) for operand in operands])
    return names[getattr(node, "id", "")]


class _Layout:
    """A tensor's, with each symbol fixed at its present value."""

    def __init__(self, tensor: Any) -> None:
        shape, strides = tuple(map(int, tensor.shape)), tuple(map(int, tensor.stride()))
        self.described = 256, str(tensor.dtype).removeprefix("torch."), -1, False, shape, strides


EXPORTERS[_Layout] = operator.attrgetter("described")


def rehearse(kernel: JITKernel, inputs: Sequence[Any]) -> dict[int, Any]:
    """The outputs, by their places among the parameters. Run-time sizes stay symbolic where they can."""
    torch = sys.modules["torch"]
    names = {"min": torch.sym_min, "max": torch.sym_max, "i32": lambda x: x, "i64": lambda x: x}
    places = [i for i, parameter in enumerate(kernel.params) if any(parameter is each for each in kernel.inputs)]
    for i, given in zip(places, inputs, strict=True):
        values = (*given.shape, *given.stride()) if torch.is_tensor(given) else ()
        names = dict(zip(kernel.layout(i), values, strict=False)) | names | {f"argument{i}": given}
    device = next((each.device for each in inputs if torch.is_tensor(each)), None)
    outputs = {}
    for i in kernel.out_idx:
        try:
            layout = [_evaluate(ast.parse(text, mode="eval").body, names) for text in kernel.layout(i)]
        except (KeyError, SyntaxError):
            fixed = [_Layout(x) if torch.is_tensor(x) else int(x) if isinstance(x, torch.SymInt) else x for x in inputs]
            layout = next([*shape, *strides] for place, shape, strides in kernel.describe_outputs(fixed) if place == i)
        rank, dtype = len(layout) // 2, kernel.params[i].dtype.as_torch()
        outputs[i] = torch.empty_strided(layout[:rank], layout[rank:], dtype=dtype, device=device)
    return outputs


def _schema_of(kernel: JITKernel) -> tuple[str, list[str]]:
    """And the names of the inputs that it changes."""
    written, parts = kernel.written_inputs(), []
    for i, (name, type) in enumerate(kernel.inputs):
        scalar = "float" if "float" in str(type) else "bool" if type == "bool" else "SymInt"
        tensor = f"Tensor(a{i}!)" if i in written else "Tensor"
        parts.append(f"{tensor if isinstance(type, TensorType) else scalar} {name}")
    results = "Tensor" if len(kernel.out_idx) == 1 else f"({', '.join(['Tensor'] * len(kernel.out_idx))})"
    return f"({', '.join(parts)}) -> {results}", [kernel.inputs[i].name for i in written]


def custom_op(name: str, function: Any = None, /, *, mutates_args: Iterable[str] = (), **options: Any) -> Any:
    """As `torch.library.custom_op`, with the fake implementation supplied. `function` is a compiled kernel, or a
    function with type annotations that launches kernels of either language."""
    if function is None:
        return functools.partial(custom_op, name, mutates_args=mutates_args, **options)
    import torch

    if isinstance(function, JITKernel):
        kernel = function
        options["schema"], mutates_args = _schema_of(kernel)

        def function(*args: Any) -> Any:
            result = kernel(*args)
            return tuple(result) if isinstance(result, list) else result

    elif hasattr(function, "compile") or hasattr(function, "warmup"):
        raise ArgumentError(
            f"`{function.__name__}` has no fixed signature, so it cannot be an operator by itself",
            "Decorate a function with type annotations that calls it, or pass a compiled kernel.",
        )

    def fake(*args: Any, **kwargs: Any) -> Any:
        outer, rehearsal.outputs_of = rehearsal.outputs_of, rehearse
        try:
            return function(*args, **kwargs)
        finally:
            rehearsal.outputs_of = outer

    made = torch.library.custom_op(name, function, mutates_args=mutates_args, **options)
    made.register_fake(fake)
    return made


def adopt_triton_ops(torch: Any) -> None:
    """PyTorch's way to make operators of Triton kernels knows only the real Triton, so a script's use ours instead."""
    torch.library.triton_op = custom_op
    torch.library.wrap_triton = lambda kernel: kernel
