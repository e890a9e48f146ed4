"""The suite's own isolation, seen from a pytest run whose environment is full of secrets."""

import json
import os
import subprocess
import sys
from pathlib import Path

PRIVATE = [
    "ANTHROPIC_API_KEY",
    "CLAUDE_CONFIG_DIR",
    "CODEX_HOME",
    "COLDSNAP_API_KEY",
    "COLDSNAP_SOURCE",
    "DSH_HOME",
    "HOME",
    "HTTPS_PROXY",
    "OPENAI_API_KEY",
    "PGPASSWORD",
    "XDG_CACHE_HOME",
    "XDG_CONFIG_DIRS",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_RUNTIME_DIR",
    "XDG_STATE_HOME",
    "all_proxy",
]
PROBE = """
import json, pathlib, subprocess, pytest

def record(when):
    lines = subprocess.check_output(["env"], text=True).splitlines()
    seen = dict(line.split("=", 1) for line in lines if "=" in line)
    pathlib.Path(f"{when}.json").write_text(json.dumps(seen))

record("import")

@pytest.fixture(scope="session")
def wide():
    record("fixture")

@pytest.mark.parametrize("name", ["first", "second"])
def test(wide, name, monkeypatch):
    monkeypatch.undo()
    assert list(pathlib.Path.home().iterdir()) == []
    (pathlib.Path.home() / "litter").touch()
    record(name)
"""


def test_nothing_of_the_user_reaches_an_import_a_fixture_a_test_or_a_subprocess(tmp_path):
    (tmp_path / "test_probe.py").write_text(PROBE)
    private = str(tmp_path / "private")
    (programs := tmp_path / "private/bin").mkdir(parents=True)
    (programs / "codex").touch()
    subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "tests.isolation"],
        cwd=tmp_path,
        env=dict.fromkeys(PRIVATE, private)
        | {
            "COLDSNAP_TEST_TOOL": "kept",
            "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTHONPATH": str(Path(__file__).parents[1]),
        },
        check=True,
    )
    seen = {path.stem: json.loads(path.read_text()) for path in tmp_path.glob("*.json")}
    assert set(seen) == {"import", "fixture", "first", "second"}
    for environment in seen.values():
        assert [name for name, value in environment.items() if private in value] == []
        assert environment["COLDSNAP_TEST_TOOL"] == "kept"
        home = Path(environment["HOME"])
        assert not home.exists()
        for kind in ("CACHE", "CONFIG", "DATA", "STATE"):
            assert Path(environment[f"XDG_{kind}_HOME"]).is_relative_to(home)
    assert len({seen[when]["HOME"] for when in ("fixture", "first", "second")}) == 3


def test_this_suite_is_isolated(request):
    assert "scratch_home" in request.fixturenames
    assert Path.home() == request.getfixturevalue("scratch_home")
    assert {"PWD", "SHELL", "USER"}.isdisjoint(os.environ)
