"""An editable install hides a package that pyproject.toml omits; a wheel does not."""

import subprocess
import sys
import zipfile
from pathlib import Path

from .samples import REPOSITORY

SOURCE_ROOTS = ("src", "analysis", "codemods", "harness")


def test_wheel_contains_every_source_file():
    expected = {
        path.relative_to(REPOSITORY / root).as_posix()
        for root in SOURCE_ROOTS
        for path in (REPOSITORY / root).rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", "dist"]
    subprocess.run([*build, REPOSITORY], capture_output=True, check=True)
    [wheel] = Path("dist").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected
