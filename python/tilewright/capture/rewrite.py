"""Rewrites a function so that what Python does not let an object overload becomes a call on a `Scope`:

    x = a if c else b           x = scope.assign("x", scope.choose(c, lambda: a, lambda: b))
    for i in range(n): ...      for t in scope.loop(scope.range(n)): i = scope.bind("i", t); ...
    if c: ...                   with scope.branch(c) as t:
                                    if t.taken: ...

Each read of a local name goes through `scope.read`. New nodes keep the user's line numbers, so tracebacks and the
positions in the IR need no table. This runs on every first compilation, which is why it reads only the function's own
lines and avoids `inspect`.
"""

import ast
import functools
import itertools
import linecache
from collections.abc import Callable
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple, NoReturn

from ..errors import KernelError

_SCOPE = "scope·"  # a name that users do not write
_LOAD, _STORE = ast.Load(), ast.Store()


def _at(node: Any, model: Any) -> Any:
    node.lineno = node.end_lineno = model.lineno
    node.col_offset = model.col_offset
    node.end_col_offset = model.end_col_offset if model.end_lineno == model.lineno else model.col_offset
    return node


def _name(name: str, model: ast.AST, context: ast.expr_context = _LOAD) -> Any:
    return _at(ast.Name(name, context), model)


def _call(method: str, model: ast.AST, *arguments: ast.expr | str | int) -> Any:
    nodes = [x if isinstance(x, ast.expr) else _at(ast.Constant(x), model) for x in arguments]
    return _at(ast.Call(_at(ast.Attribute(_name(_SCOPE, model), method, _LOAD), model), nodes, []), model)


def _later(value: ast.expr) -> Any:
    return _at(ast.Lambda(ast.arguments([], [], None, [], [], None, []), value), value)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, code: CodeType) -> None:
        self.file = code.co_filename
        self.parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        self.locals = {*code.co_varnames, *code.co_cellvars, *code.co_freevars}
        self.declared: list[str] = []
        self.temporaries = 0

    def block(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        made: list[ast.stmt] = []
        for statement in statements:
            result = self.visit(statement)
            made += result if isinstance(result, list) else [result]
        return made

    def temporary(self) -> str:
        self.temporaries += 1
        return f"t·{self.temporaries}"

    def refuse(self, node: ast.stmt | ast.expr, what: str) -> NoReturn:
        raise KernelError(f"a kernel cannot contain {what}", "Move it to a plain function.", self.file, node.lineno)

    def store(self, target: ast.expr, value: ast.expr, method: str = "assign") -> list[ast.stmt]:
        if isinstance(target, ast.Name):
            return [_at(ast.Assign([target], _call(method, target, target.id, value)), target)]
        if not isinstance(target, (ast.Tuple, ast.List)):
            return [_at(ast.Assign([self.visit(target)], value), target)]
        parts, rest = [], []
        for item in target.elts:
            name = self.temporary()
            part = _name(name, item, _STORE)
            parts.append(_at(ast.Starred(part, _STORE), item) if isinstance(item, ast.Starred) else part)
            rest += self.store(item.value if isinstance(item, ast.Starred) else item, _name(name, item), method)
        return [_at(ast.Assign([_at(ast.Tuple(parts, _STORE), target)], _call("unpack", target, value)), target), *rest]

    # Expressions

    def visit_Constant(self, node: ast.AST) -> ast.AST:
        return node

    # A nested function or class is the user's plain Python, or a macro, which is rewritten when it is called.
    visit_FunctionDef = visit_ClassDef = visit_Constant

    def visit_Name(self, node: ast.Name) -> Any:
        is_read = node.id in self.locals and isinstance(node.ctx, ast.Load)
        return _call("read", node, node.id, node) if is_read else node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        base = node.value
        is_local = isinstance(base, ast.Name) and base.id in self.locals
        node.value = _call("look_up", base, base.id, base) if is_local else self.visit(base)  # type: ignore[attr-defined]
        node.slice = self.visit(node.slice)
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> Any:
        first, *rest = map(self.visit, node.values)
        return _call("both" if isinstance(node.op, ast.And) else "either", node, first, *map(_later, rest))

    def visit_UnaryOp(self, node: ast.UnaryOp) -> Any:
        node.operand = self.visit(node.operand)
        return _call("negate", node, node.operand) if isinstance(node.op, ast.Not) else node

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        sides = _later(self.visit(node.body)), _later(self.visit(node.orelse))
        return _call("choose", node, self.visit(node.test), *sides)

    def visit_Compare(self, node: ast.Compare) -> Any:
        self.generic_visit(node)
        if len(node.ops) == 1 and not isinstance(node.ops[0], (ast.In, ast.NotIn)):
            return node
        links = [
            x for op, right in zip(node.ops, node.comparators, strict=True) for x in (type(op).__name__, _later(right))
        ]
        return _call("compare", node, node.left, *links)

    def visit_NamedExpr(self, node: ast.NamedExpr) -> NoReturn:
        raise KernelError("a kernel cannot contain `:=`", "Assign on a line of its own.", self.file, node.lineno)

    def visit_Yield(self, node: ast.expr) -> NoReturn:
        self.refuse(node, "`yield`")

    visit_YieldFrom = visit_Yield

    # Statements

    def visit_Try(self, node: ast.stmt) -> NoReturn:
        self.refuse(node, "`try`")

    visit_TryStar = visit_Try

    def visit_Assign(self, node: ast.Assign) -> list[ast.stmt]:
        value = self.visit(node.value)
        if len(node.targets) == 1:
            return self.store(node.targets[0], value)
        name = self.temporary()
        stores = [made for target in node.targets for made in self.store(target, _name(name, node))]
        return [_at(ast.Assign([_name(name, node, _STORE)], value), node), *stores]

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        if not isinstance(node.target, ast.Name):
            return self.generic_visit(node)
        old = self.visit(_name(node.target.id, node))
        return self.store(node.target, _at(ast.BinOp(old, node.op, self.visit(node.value)), node))

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        if node.value is not None:
            return self.store(node.target, self.visit(node.value))
        if not isinstance(node.target, ast.Name) or node.target.id not in self.parameters:
            return _at(ast.Pass(), node)
        self.declared.append(node.target.id)
        value = _call("declare", node, _name(node.target.id, node), node.annotation)
        return _at(ast.Assign([node.target], value), node)

    def visit_If(self, node: ast.If) -> Any:
        name = self.temporary()
        item = ast.withitem(_call("branch", node, self.visit(node.test)), _name(name, node, _STORE))
        taken = _at(ast.Attribute(_name(name, node), "taken", _LOAD), node)
        sides = [_at(ast.If(taken, self.block(node.body), []), node)]
        if node.orelse:
            test = _call("otherwise", node, _name(name, node))
            sides.append(_at(ast.If(test, self.block(node.orelse), []), node))
        return _at(ast.With([item], sides), node)

    def loop(self, node: ast.For | ast.While, passes: ast.expr) -> Any:
        if node.orelse:
            raise KernelError("a loop in a kernel cannot have an `else`", "Keep a flag.", self.file, node.lineno)
        name = self.temporary()
        head = self.store(node.target, _name(name, node), "bind") if isinstance(node, ast.For) else []
        return _at(ast.For(_name(name, node, _STORE), passes, head + self.block(node.body), []), node)

    def visit_For(self, node: ast.For) -> Any:
        over = self.visit(node.iter)
        if isinstance(over, ast.Call) and isinstance(over.func, ast.Name) and over.func.id == "range":
            over = _call("range", over, *over.args)
        return self.loop(node, _call("loop", node, over))

    def visit_While(self, node: ast.While) -> Any:
        return self.loop(node, _call("repeat", node, _later(self.visit(node.test))))

    def visit_Break(self, node: ast.stmt) -> Any:
        return _at(ast.If(_call("jump", node, type(node).__name__.lower()), [node], []), node)

    visit_Continue = visit_Break

    def visit_With(self, node: ast.With) -> Any:
        body = self.block(node.body)
        for item in reversed(node.items):
            item.context_expr = self.visit(item.context_expr)
            if item.optional_vars is not None:
                name = self.temporary()
                body = self.store(item.optional_vars, _name(name, node), "bind") + body
                item.optional_vars = _name(name, node, _STORE)
            body = [_at(ast.With([item], body), node)]
        return body

    def visit_Assert(self, node: ast.Assert) -> Any:
        message = _later(self.visit(node.msg) if node.msg else _at(ast.Constant(ast.unparse(node.test)), node))
        return _at(ast.Expr(_call("check", node, self.visit(node.test), message)), node)

    def visit_Return(self, node: ast.Return | ast.Raise) -> list[ast.AST]:
        return [_at(ast.Expr(_call("leave", node, type(node).__name__.lower())), node), self.generic_visit(node)]

    visit_Raise = visit_Return


def _last_line(code: CodeType) -> int:
    own = max((end or 0 for _, end, _, _ in code.co_positions()), default=0)
    return max([own, *(_last_line(inner) for inner in code.co_consts if isinstance(inner, CodeType))])


def _parse(code: CodeType, namespace: dict[str, Any]) -> ast.FunctionDef:
    file, first = code.co_filename, code.co_firstlineno
    linecache.checkcache(file)
    lines = linecache.getlines(file, namespace)
    last = _last_line(code)
    if last <= len(lines):
        # Statements that compile to nothing may follow the last one that has a position.
        margin = lines[first - 1][: -len(lines[first - 1].lstrip())]
        deeper = (margin + " ", margin + "\t")
        while last < len(lines) and (lines[last].startswith(deeper) or lines[last].lstrip()[:1] in ("", "#", ")")):
            last += 1
        text = "".join(lines[first - 1 : last])
        try:
            found = ast.parse("\n" * (first - 2) + "if 1:\n" + text if margin else "\n" * (first - 1) + text).body[0]
        except SyntaxError:
            found = ast.Pass()
        function = found.body[0] if isinstance(found, ast.If) else found
        if isinstance(function, ast.FunctionDef) and function.name == code.co_name:
            return function
    raise KernelError(
        f"the source of `{code.co_name}` cannot be read",
        "Define it with `def`, in a file or a notebook cell, and leave that file as it is while the program runs.",
        file,
        first,
    )


def _mangle(function: ast.FunctionDef, qualified_name: str) -> None:
    """Within a class, Python reads `__name` as `_Class__name`."""
    parts = itertools.pairwise(qualified_name.split("."))
    classes = [name.lstrip("_") for name, inner in parts if "<locals>" not in (name, inner)]
    for node in ast.walk(function) if classes and classes[-1] else ():
        field = {ast.Name: "id", ast.Attribute: "attr", ast.arg: "arg"}.get(type(node), "")
        name = getattr(node, field, "")
        if name.startswith("__") and not name.endswith("__"):
            setattr(node, field, f"_{classes[-1]}{name}")


class Rewritten(NamedTuple):
    code: CodeType
    declared: tuple[str, ...]  # the parameters that the body annotates
    lines: dict[str, int]  # of the parameters


class _Same:
    """A cache key for one code object, which unlike the object itself tells apart equal code in two files."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.code, self.namespace = function.__code__, function.__globals__

    def __hash__(self) -> int:
        return id(self.code)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.code is self.code


@functools.lru_cache(maxsize=1024)
def _rewrite(key: _Same, free_names: tuple[str, ...], rules: Callable[[CodeType], _Rewriter]) -> Rewritten:
    function = _parse(key.code, key.namespace)
    _mangle(function, key.code.co_qualname)
    rewriter = rules(key.code)
    function.body = rewriter.block(function.body)
    function.decorator_list, function.returns = [], None
    given = function.args
    given.defaults, given.kw_defaults = [], [None] * len(given.kwonlyargs)
    parameters = [*given.posonlyargs, *given.args, *given.kwonlyargs, *filter(None, (given.vararg, given.kwarg))]
    for parameter in parameters:
        parameter.annotation = None
    given.posonlyargs.insert(0, _at(ast.arg(_SCOPE), function))
    # The function stays free to name itself, as a recursive macro does.
    function.name = "function·"
    free = ast.arguments([], [_at(ast.arg(name), function) for name in free_names], None, [], [], None, [])
    outer = ast.Module([_at(ast.FunctionDef("outer", free, [function], []), function)], [])
    code = compile(outer, key.code.co_filename, "exec", dont_inherit=True)
    for _ in range(2):
        code = next(inner for inner in code.co_consts if isinstance(inner, CodeType))
    code = code.replace(co_name=key.code.co_name, co_qualname=key.code.co_qualname)
    return Rewritten(code, tuple(rewriter.declared), {parameter.arg: parameter.lineno for parameter in parameters})


def rewrite(
    function: Callable[..., Any], outer_names: dict[str, Any], rules: Callable[[CodeType], _Rewriter] = _Rewriter
) -> tuple[FunctionType, Rewritten]:
    """The function with a scope as its first argument. `outer_names` are for annotations, which close over nothing."""
    cells = {name: CellType(value) for name, value in outer_names.items()}
    cells.update(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    made = _rewrite(_Same(function), tuple(cells), rules)
    closure = tuple(cells[name] for name in made.code.co_freevars)
    result = FunctionType(made.code, function.__globals__, function.__name__, function.__defaults__, closure)
    result.__kwdefaults__ = function.__kwdefaults__
    return result, made
