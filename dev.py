"""Set up .venv with plain venv and pip, then run the demo, the tests or the linters.

`extension` type-checks and packages the VS Code extension, with npm.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")


def run_program(*command: str, directory: Path = ROOT, expect: int = 0) -> None:
    """Run a program of the environment, as if that were active."""
    print(f"\n$ {shlex.join(command)}", flush=True)
    active = {**os.environ, "PATH": f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"}
    program = PROGRAMS / command[0]
    code = subprocess.run(
        [program, *command[1:]], cwd=directory, env=active, check=False
    ).returncode
    if code != expect:
        sys.exit(f"{command[0]} exited with {code}")


def install_packages(*requirements: str) -> None:
    if not shutil.which("pip", path=PROGRAMS):
        venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
    run_program(
        "python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *requirements
    )


def run_demo() -> None:
    install_packages("--editable", ".[torch]", "numpy")
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(shutil.copytree(ROOT / "examples" / "residual", Path(scratch, "residual")))
        print("\nThe example is broken on purpose: first comes its crash, then the fix.")
        run_program("python", "train.py", directory=copy, expect=1)
        run_program("inplace-fix", "--diff", directory=copy, expect=1)
        run_program("inplace-fix", "--write", "--verify", "python train.py", directory=copy)
        run_program("python", "train.py", directory=copy)


def run_tests(*pytest_arguments: str) -> None:
    install_packages("--editable", ".[dev]")
    run_program("pytest", "--numprocesses", "auto", "--dist", "worksteal", *pytest_arguments)


def run_linters() -> None:
    install_packages("--editable", ".[dev]")
    run_program("ruff", "check")
    run_program("ruff", "format", "--check")
    run_program("mypy")
    run_program("lint-imports")


def build_extension() -> None:
    for arguments in (["install", "--no-audit", "--no-fund"], ["run", "package"]):
        npm = shutil.which("npm") or sys.exit("npm is not on PATH; install Node.js 26")
        subprocess.run([npm, *arguments], cwd=ROOT / "editors" / "vscode", check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["demo", "test", "lint", "extension"])
    parser.add_argument("pytest_arguments", nargs=argparse.REMAINDER, help="for `test` only")
    arguments = parser.parse_args()
    if arguments.task == "test":
        run_tests(*arguments.pytest_arguments)
    elif arguments.pytest_arguments:
        parser.error(f"{arguments.task} takes no arguments")
    elif arguments.task == "demo":
        run_demo()
    elif arguments.task == "extension":
        build_extension()
    else:
        run_linters()


if __name__ == "__main__":
    main()
