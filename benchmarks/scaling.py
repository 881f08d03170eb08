"""How time and memory grow at ten times the files, faults, function length or call depth.

python benchmarks/scaling.py
"""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

HEADER = "import torch\nfrom torch import nn\n\n"
STATEMENTS = """\
    y = torch.sin(x) * 2
    if y.sum() > {n}:
        y = y.flatten()
    y += x
    x = y
"""
FAULT = "    z = x.exp()\n    z += 1\n    return z\n"


def generate_many_files(count: int) -> dict[str, str]:
    body = "".join(STATEMENTS.format(n=n) for n in range(4))
    sources = {f"m{n}.py": f"{HEADER}def f{n}(x):\n{body}    return x\n" for n in range(count)}
    return {**sources, "fault.py": f"{HEADER}def f(x):\n{FAULT}"}


def generate_many_faults(count: int) -> dict[str, str]:
    return {"faults.py": HEADER + "".join(f"def f{n}(x):\n{FAULT}" for n in range(count))}


def generate_long_function(block_count: int) -> dict[str, str]:
    body = "".join(STATEMENTS.format(n=n) for n in range(block_count))
    return {"long.py": f"{HEADER}def f(x):\n{body}{FAULT}"}


def generate_deep_calls(call_depth: int) -> dict[str, str]:
    chain = (
        f"def f{n}(x):\n{STATEMENTS.format(n=n)}    return f{n + 1}(x)\n" for n in range(call_depth)
    )
    return {"deep.py": f"{HEADER}{''.join(chain)}def f{call_depth}(x):\n{FAULT}"}


def measure_project(project: dict[str, str], *options: str) -> tuple[float, float]:
    """Return the wall time in seconds, and the peak memory of the largest process in MB."""
    with tempfile.TemporaryDirectory() as directory:
        for name, text in project.items():
            Path(directory, name).write_text(text)
        start = time.perf_counter()
        command = ["inplace-fix", "--diff", "--no-cache", *options]
        process = subprocess.Popen(
            command, cwd=directory, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        assert os.waitstatus_to_exitcode(status) == 1, "the fault was not found"
        return time.perf_counter() - start, usage.ru_maxrss / 1024


def print_scaling(generate: Callable[[int], dict[str, str]], size: int) -> None:
    for options in ([], ["--all"]):
        small, large = (measure_project(generate(n), *options) for n in (size, size * 10))
        print(
            f"{generate.__name__} {size} to {size * 10}",
            *options,
            f"{small[0]:.2f} to {large[0]:.2f} s, {small[1]:.0f} to {large[1]:.0f} MB",
            flush=True,
        )


if __name__ == "__main__":
    print_scaling(generate_many_files, 300)
    print_scaling(generate_many_faults, 200)
    print_scaling(generate_long_function, 100)
    print_scaling(generate_deep_calls, 50)
