"""A generated kernel that fails in; out, a smaller one that fails too.

It drops statements, puts a block in the place of its loop or branch, and an operand in the place of its operation. It
leaves alone what makes a kernel's result defined: the addresses of stores, and the guards of divisions and casts.
"""

import ast
import contextlib
import functools
import itertools

from .tiles import POINTERS

GUARDS = (ast.Mod, ast.BitOr, ast.BitAnd)


@contextlib.contextmanager
def replaced(items, place, new):
    old = items[:]
    items[place] = new
    yield
    items[:] = old


def operands(node):
    """The expressions that may stand for this one."""
    match node:
        case ast.BinOp(left, op, right) if not isinstance(op, GUARDS):
            return [left, right]
        case ast.Call(ast.Attribute(ast.Name("tl")), args) if "tl.abs" not in ast.unparse(args[0]):
            return args
        case ast.Call(ast.Attribute(value, "to")):
            return [value]
        case ast.UnaryOp(_, value) | ast.Subscript(value):
            return [value]
    return []


def is_address(node):
    while isinstance(node, ast.BinOp):
        node = node.left
    return isinstance(node, ast.Name) and (node.id in POINTERS or node.id.startswith("out"))


def expressions(node, is_read=False):
    """Changes the tree in each way in turn, and undoes each change when it is resumed."""
    for field, value in ast.iter_fields(node):
        children = value if isinstance(value, list) else [value]
        for index, child in enumerate(children):
            if not isinstance(child, ast.AST) or (is_address(child) and not is_read):
                continue
            if isinstance(node, ast.While) and field == "test":
                continue
            for operand in operands(child):
                with replaced(children, index, operand):
                    setattr(node, field, children if children is value else operand)
                    yield
                setattr(node, field, value)
            yield from expressions(child, is_read or ast.unparse(child).startswith("tl.load("))


def statements(block, counter=None):
    """As `expressions`. A `while` loop keeps the statement that counts."""
    for index, statement in reversed(list(enumerate(block))):
        if isinstance(statement, ast.AugAssign) and statement.target.id == counter:
            continue
        inner = [getattr(statement, field, []) for field in ("body", "orelse")]
        for new in [[], *filter(None, inner)]:
            with replaced(block, slice(index, index + 1), new):
                yield
        for body in inner:
            yield from statements(body, statement.test.left.id if isinstance(statement, ast.While) else None)


def candidates(source):
    tree = ast.parse(source)
    kernel = tree.body[-1]
    for _ in itertools.chain(statements(kernel.body), expressions(kernel)):
        yield ast.unparse(tree)


def shrink(source, fails, attempts=2000):
    """`fails` takes a source, which may be invalid. The kernel is the source's last definition."""
    fails, start = functools.cache(fails), 0
    while fails.cache_info().currsize < attempts:
        # After a success the search goes on from the same place, and then comes round to those before it.
        numbered = list(enumerate(candidates(source)))
        found = next(((at, text) for at, text in numbered[start:] + numbered[:start] if fails(text)), None)
        if not found:
            break
        start, source = found
    return source
