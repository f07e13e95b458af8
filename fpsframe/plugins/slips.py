"""Slips in a user's step that would otherwise pass in silence, found in its source."""

import ast
import inspect
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ..errors import did_you_mean
from ..native.compiler import is_ours
from ..parameters.param import Param
from ..parameters.schema import attribute, slot_code


def slips_in(
    function: Callable[..., Any],
    arguments: Sequence[object],
    params: Mapping[str, Param],
    outputs: Sequence[object],
) -> Iterator[str]:
    """`function` is called with `p` and then `arguments`."""
    plain = getattr(function, "py_func", function)
    if not inspect.isfunction(plain) or is_ours(plain):
        return
    try:
        lines, first = inspect.getsourcelines(plain)
        [definition] = ast.parse(textwrap.dedent("".join(lines))).body
    except (OSError, SyntaxError, ValueError):
        return
    if not (isinstance(definition, ast.FunctionDef) and definition.name == plain.__name__):
        return
    p, *names = [argument.arg for argument in definition.args.args] or [""]
    given = zip(names, arguments, strict=False)
    filled = {name for name, value in given if any(value is array for array in outputs)}
    fields = {attribute(key): param for key, param in params.items() if slot_code(param)}
    for node in ast.walk(definition):
        if slip := _misused_parameter(node, p, fields) or _rebound_output(node, filled):
            yield f"{plain.__name__}, line {first + getattr(node, 'lineno', 1) - 1}: {slip}"


def _misused_parameter(node: ast.AST, p: str, fields: Mapping[str, Param]) -> str | None:
    if not (isinstance(node, ast.Attribute) and ast.unparse(node.value) == p):
        return None
    if node.attr not in fields:
        grouped = next((name for name in fields if name.startswith(f"{node.attr}_")), node.attr)
        hint = did_you_mean(grouped, fields)
        return f"{p}.{node.attr} is no number, switch or choice of this module{hint}"
    if isinstance(node.ctx, ast.Store) and fields[node.attr].is_stored:
        return f'a step can set {p}.{node.attr} only if it is declared set_by="run"'
    return None


def _rebound_output(node: ast.AST, outputs: set[str]) -> str | None:
    """`out = out.ravel()` is no slip."""
    if not isinstance(node, ast.Assign):
        return None
    used = {found.id for found in ast.walk(node.value) if isinstance(found, ast.Name)}
    for name in outputs.intersection(map(ast.unparse, node.targets)) - used:
        return f"`{name} = ...` leaves the output as it was: write `{name}[:] = ...`"
    return None
