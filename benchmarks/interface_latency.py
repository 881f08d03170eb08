"""Wall time of each interface, on one faulty function and on two hundred.

python benchmarks/interface_latency.py
"""

import json
import os
import pty
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from inplace_fix.reports import Format

FAULT = "def f{n}(x):\n    y = torch.exp(x)\n    y += {n}\n    return y\n"
API = "import inplace_fix; assert inplace_fix.check('.', use_cache=False).fixes"


def create_notebook(sources: list[str]) -> str:
    cell = {"cell_type": "code", "execution_count": None, "metadata": {}, "outputs": []}
    cells = [{**cell, "source": source} for source in sources]
    return json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4})


def run_in_terminal(command: list[str], directory: str, input_text: str) -> int:
    controller, terminal = pty.openpty()
    process = subprocess.Popen(
        command, cwd=directory, stdin=terminal, stdout=terminal, stderr=terminal
    )
    os.close(terminal)
    os.write(controller, input_text.encode())
    with suppress(OSError), open(controller, "rb") as output:  # raised on process exit
        output.read()
    return process.wait()


def measure_seconds(files: dict[str, str], command: list[str], input_text: str = "") -> float:
    with tempfile.TemporaryDirectory() as directory:
        for name, text in files.items():
            Path(directory, name).write_text(text)
        start = time.perf_counter()
        if "--review" in command:
            code = run_in_terminal(command, directory, input_text)
        else:
            process = subprocess.run(
                command, cwd=directory, input=input_text.encode(), capture_output=True
            )
            code = process.returncode
        assert code in (0, 1), command
        return time.perf_counter() - start


def measure_interfaces(count: int) -> dict[str, float]:
    functions = [FAULT.format(n=n) for n in range(count)]
    files = {f"m{n}.py": f"import torch\n{text}" for n, text in enumerate(functions)}
    tool, cells = ["inplace-fix", "--no-cache"], ["import torch\n", *functions]
    return {
        **{
            f"--format {f.value}": measure_seconds(files, [*tool, "--format", f.value])
            for f in Format
        },
        "--write": measure_seconds(files, [*tool, "--write"]),
        "--review": measure_seconds(files, [*tool, "--review"], "y\n" * count),
        "the API": measure_seconds(files, [sys.executable, "-c", API]),
        "standard input": measure_seconds({}, [*tool, "--diff", "-"], "".join(cells)),
        "a notebook": measure_seconds({"a.ipynb": create_notebook(cells)}, [*tool, "--diff"]),
    }


if __name__ == "__main__":
    small, large = measure_interfaces(1), measure_interfaces(200)
    for name in small:
        print(f"{name}: {small[name]:.2f} s, {large[name]:.2f} s")
