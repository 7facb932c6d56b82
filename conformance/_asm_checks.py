"""A test module's syntax tree in; out, the same without what checks the text of `.asm`, which is Triton's own."""

import ast
from collections.abc import Iterable


def _names(nodes: Iterable[ast.AST]) -> set[str]:
    return {inner.id for node in nodes for inner in ast.walk(node) if isinstance(inner, ast.Name)}


def _listings(node: ast.AST) -> list[ast.Attribute]:
    return [inner for inner in ast.walk(node) if isinstance(inner, ast.Attribute) and inner.attr == "asm"]


class _Remover(ast.NodeTransformer):
    """Visits one function, and follows the text through its variables."""

    def __init__(self) -> None:
        self.derived: set[str] = set()
        self.has_removed = False

    def visit(self, node: ast.AST) -> ast.AST:
        match node:
            case ast.Assign(value=read) | ast.Expr(value=read) | ast.For(iter=read):
                pass
            case ast.Assert(test=read) | ast.If(test=read):
                pass
            case _:
                return self.generic_visit(node)
        if not _listings(read) and not _names([read]) & self.derived:
            return self.generic_visit(node)
        self.has_removed = True
        self.derived |= _names(target for inner in ast.walk(node) for target in getattr(inner, "targets", []))
        launches = [listing.value for listing in _listings(read) if isinstance(listing.value, ast.Call)]
        return ast.copy_location(ast.Expr(ast.Tuple(launches, ast.Load())), node)


def _checks_something(function: ast.FunctionDef) -> bool:
    calls = (ast.unparse(node.func) for node in ast.walk(function) if isinstance(node, ast.Call))
    asserts = any(isinstance(node, ast.Assert) for node in ast.walk(function))
    return asserts or any("assert" in call or call == "pytest.raises" for call in calls)


def remove_asm_checks(module: ast.Module) -> set[str]:
    """Changes the tree, and gives the names of the functions in which no check is left."""
    emptied = set()
    for function in module.body:
        if isinstance(function, ast.FunctionDef):
            remover = _Remover()
            remover.visit(function)
            if remover.has_removed and not _checks_something(function):
                emptied.add(function.name)
    ast.fix_missing_locations(module)
    return emptied
