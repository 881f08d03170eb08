"""Runs notebook cells with IPython's syntax, without a kernel, a subprocess or a database."""

import ast
import re
from collections.abc import Callable, Iterable

from IPython.core.inputtransformer2 import TransformerManager
from IPython.utils.text import DollarFormatter


class NotebookShell:
    """A stub for `get_ipython()`. Whatever would leave the kernel goes to `record_output`."""

    def __init__(self, namespace: dict[str, object], record_output: Callable[..., None]) -> None:
        self._namespace = namespace
        self._record_output = record_output
        self._transformer = TransformerManager()
        namespace.update(get_ipython=lambda: self, display=record_output)

    def run_cells(self, cells: Iterable[str]) -> None:
        for cell in cells:
            value = self._evaluate_cell(cell)
            if value is not None:
                self._namespace["_"] = value
                self._record_output(value)

    def system(self, command: str) -> None:
        self._record_output(self.getoutput(command))

    def getoutput(self, command: str) -> list[str]:
        text = DollarFormatter().vformat(command, (), self._namespace)
        return re.sub(r"grad_fn=<\w+>", "grad_fn", text).splitlines()  # a fix may rename the node

    def run_line_magic(self, name: str, line: str) -> object:
        match name:
            case "store":
                return self._record_output(self._namespace[line])
            case "time":
                return self._evaluate_cell(line)
        raise ValueError(f"unsupported line magic {name!r}")

    def run_cell_magic(self, name: str, line: str, cell: str) -> object:
        if name != "time":
            raise ValueError(f"unsupported cell magic {name!r}")
        return self._evaluate_cell(cell)

    def _evaluate_cell(self, cell: str) -> object:
        """Run `cell`, and return the value of its last statement if that is an expression."""
        module = ast.parse(self._transformer.transform_cell(cell))
        result: ast.expr = ast.Constant(None, lineno=1, col_offset=0)
        if module.body and isinstance(last_statement := module.body[-1], ast.Expr):
            result = last_statement.value
            module.body.pop()
        exec(compile(module, "<cell>", "exec"), self._namespace)
        return eval(compile(ast.Expression(result), "<cell>", "eval"), self._namespace)
