"""Reads a list or a dict that was printed into a cell of a table."""

import ast
import contextlib
import json
import re
from typing import Any

from pert_lib.messages import UserError

_STRING = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
# A value's end, and the white space that alone divides it from the next value.
_GAP = re.compile(rf"({_STRING}|[\w.)\]}}])(\s+(?=[^\s,:)\]}}]))?")
_NUMPY_TYPE = re.compile(r"array|list|np\.\w+")
_UNREADABLE = (ValueError, TypeError, SyntaxError, RecursionError, MemoryError)


def structured(cell: Any, place: str = "") -> Any:
    """Parses a cell that holds a list or a dict, as JSON, Python or NumPy prints it.

    Any other cell is returned unchanged. With a `place`, a list that NumPy cut short is refused.
    """
    if not isinstance(cell, str) or cell[:1] not in ("[", "{"):
        return cell
    with contextlib.suppress(*_UNREADABLE):
        return json.loads(cell)
    try:
        # NumPy prints no commas, and Python would join ['a' 'b'] into one string.
        source = _GAP.sub(lambda found: found[1] + "," * bool(found[2]), cell)
        value = ast.literal_eval(_WithoutNumPy().visit(ast.parse(source, mode="eval")))
    except _UNREADABLE:
        return cell
    if place and isinstance(value, list) and ... in value[1:-1]:
        raise UserError(
            f"{place}: NumPy left most of a long list out when it printed {cell[:60]!r}. Save the "
            "table as JSON Lines or Parquet."
        )
    return value


class _WithoutNumPy(ast.NodeTransformer):
    """Turns `array([1], dtype=int32)` into `[1]`, and `np.int64(1)` into `1`."""

    def visit_Call(self, node: ast.Call) -> Any:
        is_numpy = node.args and _NUMPY_TYPE.fullmatch(ast.unparse(node.func))
        return self.visit(node.args[0]) if is_numpy else node
