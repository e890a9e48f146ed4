"""Makes a virtual environment in the checkout, and keeps it in step with pyproject.toml."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def python_with(name: str, *, extras: str = "", groups: tuple[str, ...] = ()) -> str:
    """The Python of `.venv-NAME`, which has this checkout installed for editing."""
    if sys.version_info < (3, 11):  # noqa: UP036 - this is how an older Python finds out.
        raise SystemExit(f"coldsnap needs Python 3.11 or newer, not {sys.version.split()[0]}")
    import tomllib
    import venv

    folder = ROOT / f".venv-{name}"
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    project = (ROOT / "pyproject.toml").read_text(encoding="utf-8")
    wanted, stamp = f"{ROOT}\n{sys.version}\n{project}", folder / "installed"
    if not (python.exists() and stamp.exists() and stamp.read_text(encoding="utf-8") == wanted):
        print(f"Installing into {folder.name} ...", file=sys.stderr, flush=True)
        venv.create(folder, clear=True, symlinks=os.name != "nt", with_pip=True)
        declared = tomllib.loads(project)["dependency-groups"]
        tools = [requirement for group in groups for requirement in declared[group]]
        install = [str(python), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        if subprocess.call([*install, "--editable", f".{extras}", *tools], cwd=ROOT):
            raise SystemExit("The installation failed; pip has said why.")
        stamp.write_text(wanted, encoding="utf-8")
    return str(python)


def run_module(python: str, *arguments: str) -> None:
    """Become `python -m ...` in the checkout, with this script's own arguments added."""
    command = [python, "-m", *arguments, *sys.argv[1:]]
    os.chdir(ROOT)
    if os.name == "nt":
        raise SystemExit(subprocess.call(command))
    os.execv(python, command)
