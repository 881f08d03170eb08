"""Wall and CPU time of static analysis, compared with parsing and the libcst linters on PATH.

python benchmarks/static_speed.py [--cold-only] DIRECTORY...
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

PARSE = "import ast, pathlib\nfor p in pathlib.Path().rglob('*.py'): ast.parse(p.read_bytes())"
FAULT = "import torch\ny = torch.ones(2, requires_grad=True).exp()\ny += 1\ny.sum().backward()\n"
OTHER_LINTERS = {
    "TorchFix": ["torchfix", "."],
    "torch-preflight": ["torch-preflight", "check", "."],
}


class Seconds(NamedTuple):
    wall: float
    cpu: float  # of the command and its workers

    def format_against(self, baseline: Seconds) -> str:
        wall, cpu = self.wall / baseline.wall, self.cpu / baseline.cpu
        return f"wall {self.wall:.2f} s ({wall:.2f}x), CPU {self.cpu:.2f} s ({cpu:.2f}x)"


def get_child_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def measure_seconds(directory: Path, *command: str, repeats: int = 1) -> Seconds:
    times = []
    for _ in range(repeats):
        start, cpu_start = time.perf_counter(), get_child_cpu_seconds()
        subprocess.run(command, cwd=directory, capture_output=True, check=False)
        times.append(Seconds(time.perf_counter() - start, get_child_cpu_seconds() - cpu_start))
    return min(times)


def benchmark_library(original: Path) -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        copy = Path(shutil.copytree(original, Path(temporary_directory, "project")))
        parse = measure_seconds(copy, sys.executable, "-c", PARSE)
        times = {name: measure_seconds(copy, "inplace-fix", "--diff") for name in ("cold", "warm")}
        edited = sorted(copy.rglob("*.py"), key=lambda path: path.stat().st_size)[-20:][0]
        edited.write_bytes(edited.read_bytes() + b"\nedited = True\n")
        times["after an edit"] = measure_seconds(copy, "inplace-fix", "--diff")
        times["--all"] = measure_seconds(copy, "inplace-fix", "--all", "--diff", "--no-cache")
        for name, command in OTHER_LINTERS.items():
            if shutil.which(command[0]):
                times[name] = measure_seconds(copy, *command)
    for name, elapsed in {"parsing": parse, **times}.items():
        print(f"{original.name}, {name}: {elapsed.format_against(parse)}", flush=True)
    for name in filter(times.__contains__, OTHER_LINTERS):
        print(f"{original.name}, {name} against cold: {times[name].format_against(times['cold'])}")


def benchmark_cold_run(directory: Path) -> None:
    parse = measure_seconds(directory, sys.executable, "-c", PARSE)
    cold = measure_seconds(directory, "inplace-fix", "--diff", "--no-cache", ".")
    print(f"{directory.name}, cold: {cold.format_against(parse)}", flush=True)


def benchmark_small_files() -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        for text, baseline_code in (("x = 1\n", "pass"), (FAULT, "import libcst")):
            (directory / "one.py").write_text(text)
            base = measure_seconds(directory, sys.executable, "-c", baseline_code, repeats=7)
            elapsed = measure_seconds(directory, "inplace-fix", "--diff", "one.py", repeats=7)
            print(f"one file, against `{baseline_code}`: {elapsed.format_against(base)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", type=Path, nargs="*")
    parser.add_argument("--cold-only", action="store_true", help="time only a run without a cache")
    arguments = parser.parse_args()
    if not arguments.cold_only:
        benchmark_small_files()
    for directory in arguments.directories:
        (benchmark_cold_run if arguments.cold_only else benchmark_library)(directory)
