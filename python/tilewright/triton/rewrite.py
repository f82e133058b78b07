"""Triton's names are values that loops carry and branches merge, so the `Scope` holds them, and each body is a function
that it may call as often as it needs:

    for k in range(n): x += 1         def body(t): scope.bind("k", t); scope.assign("x", scope.read("x") + 1)
                                      scope.loop(..., ("k",), ("x",), body)
    if c: return a                    def rest(): return b
    return b                          return scope.branch(c, lambda: a, rest, True)

Expressions are rewritten as they are for TileLang.
"""

import ast
from collections.abc import Callable
from types import CodeType
from typing import Any

from ..capture.rewrite import Rewritten, _at, _call, _later, _name, _Rewriter, rewrite
from ..errors import KernelError


def _stored_names(nodes: list[Any]) -> tuple[str, ...]:
    found = (each for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name))
    return tuple(dict.fromkeys(each.id for each in found if isinstance(each.ctx, ast.Store)))


def _returns(statement: ast.stmt) -> bool:
    return any(isinstance(node, ast.Return) for node in ast.walk(statement))


class _TritonRewriter(_Rewriter):
    def __init__(self, code: CodeType) -> None:
        super().__init__(code)
        self.locals = {*code.co_varnames, *code.co_cellvars}
        self.own: set[str] = set()  # the variables of the comprehensions and lambdas that are open

    def define(self, body: list[ast.stmt], model: ast.AST, *parameters: str) -> ast.FunctionDef:
        arguments = ast.arguments([], [_at(ast.arg(name), model) for name in parameters], None, [], [], None, [])
        made: ast.FunctionDef = _at(
            ast.FunctionDef(self.temporary(), arguments, body or [_at(ast.Pass(), model)], []), model
        )
        return made

    def block(self, statements: list[ast.stmt], then: ast.FunctionDef | None = None) -> list[ast.stmt]:
        """`then` holds what follows the block."""
        made: list[ast.stmt] = []
        for at, statement in enumerate(statements):
            if isinstance(statement, ast.If) and _returns(statement):
                rest = self.define(self.block(statements[at + 1 :], then), statement)
                return [*made, rest, *self.branch(statement, rest)]
            made += super().block([statement])
        return [*made, _at(ast.Return(_at(ast.Call(_name(then.name, then), [], []), then)), then)] if then else made

    def store(self, target: ast.expr, value: ast.expr, method: str = "assign") -> list[ast.stmt]:
        if isinstance(target, ast.Name):
            return [_at(ast.Expr(_call(method, target, target.id, value)), target)]
        return super().store(target, value, method)

    # Expressions

    def visit_Name(self, node: ast.Name) -> Any:
        if node.id in self.own or not isinstance(node.ctx, ast.Load):
            return node
        return _call("read", node, node.id) if node.id in self.locals else _call("outer", node, node.id, node)

    def visit_Attribute(self, node: ast.Attribute) -> Any:
        node.value = self.visit(node.value)
        return _call("attribute", node, node.value, node.attr) if isinstance(node.ctx, ast.Load) else node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        return self.generic_visit(node)

    def visit_Lambda(self, node: Any) -> ast.AST:
        outer = self.own
        arguments = {each.arg for each in ast.walk(node) if isinstance(each, ast.arg)}
        self.own = outer | arguments | set(_stored_names([node]))
        self.generic_visit(node)
        self.own = outer
        return node  # type: ignore[no-any-return]

    visit_ListComp = visit_GeneratorExp = visit_SetComp = visit_DictComp = visit_Lambda

    # Statements

    def visit_FunctionDef(self, node: Any) -> Any:
        self.refuse(node, "a definition or an import")

    visit_ClassDef = visit_Import = visit_ImportFrom = visit_FunctionDef

    def visit_Break(self, node: ast.stmt) -> Any:
        cause = f"a Triton kernel cannot contain `{type(node).__name__.lower()}`"
        raise KernelError(cause, "Use a `while` loop, or an `if`.", self.file, node.lineno)

    visit_Continue = visit_Break

    def visit_Delete(self, node: ast.Delete) -> Any:
        return _at(ast.Pass(), node)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> Any:
        if node.value is None:
            return _at(ast.Pass(), node)
        is_constant = ast.unparse(node.annotation).strip("'").endswith("constexpr")
        return self.store(node.target, self.visit(node.value), "bind" if is_constant else "assign")

    def branch(self, node: ast.If, rest: ast.FunctionDef | None) -> list[ast.stmt]:
        sides = [self.define(self.block(side, rest), node) for side in (node.body, node.orelse)]
        call = _call("branch", node, self.visit(node.test), *(_name(side.name, node) for side in sides), bool(rest))
        return [*sides, _at(ast.Return(call) if rest else ast.Expr(call), node)]

    def visit_If(self, node: ast.If) -> Any:
        return self.branch(node, None)

    def loop(self, node: ast.For | ast.While, passes: ast.expr) -> Any:
        if node.orelse or _returns(node):
            cause = f"a loop in a kernel cannot have {'an `else`' if node.orelse else 'a `return`'}"
            raise KernelError(cause, "Keep a flag.", self.file, node.lineno)
        targets = _stored_names([node.target]) if isinstance(node, ast.For) else ()
        assigned = tuple(name for name in _stored_names(node.body) if name not in targets)
        index = self.temporary()
        head = self.store(node.target, _name(index, node), "bind") if isinstance(node, ast.For) else []
        body = self.define(head + self.block(node.body), node, index)
        names = _at(ast.Constant(assigned), node)  # type: ignore[arg-type]
        call = _call("loop" if isinstance(node, ast.For) else "repeat", node, passes, names, _name(body.name, node))
        return [body, _at(ast.Expr(call), node)]

    def visit_For(self, node: ast.For) -> Any:
        return self.loop(node, self.visit(node.iter))

    def visit_While(self, node: ast.While) -> Any:
        return self.loop(node, _later(self.visit(node.test)))

    def visit_Return(self, node: ast.Return | ast.Raise) -> list[ast.AST]:
        return [self.generic_visit(node)]

    visit_Raise = visit_Return


def rewritten(function: Callable[..., Any]) -> tuple[Callable[..., Any], Rewritten]:
    return rewrite(function, {}, _TritonRewriter)
