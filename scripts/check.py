"""Run ruff on all code, and strict mypy and import-linter on the source."""

import os
import shutil
import subprocess
import tempfile
import tomllib
from pathlib import Path

from environment import ROOT, python_with

tools = Path(python_with("lint", extras="[all]", groups=("lint",))).parent
project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))

with tempfile.TemporaryDirectory() as tree:
    # mypy and import-linter need the folders laid out as they are installed.
    for package, folder in project["tool"]["setuptools"]["package-dir"].items():
        shutil.copytree(ROOT / folder, Path(tree, *package.split(".")))
    shutil.copy(ROOT / "pyproject.toml", tree)
    failures = [
        subprocess.call([tools / tool, *arguments], cwd=cwd, env=os.environ | {"PYTHONPATH": tree})
        for cwd, tool, *arguments in (
            (ROOT, "ruff", "check"),
            (ROOT, "ruff", "format", "--check"),
            (tree, "mypy", "--strict", "--cache-dir", ROOT / ".mypy_cache", "-p", "coldsnap"),
            (tree, "lint-imports", "--no-cache"),
        )
    ]
raise SystemExit(any(failures))
