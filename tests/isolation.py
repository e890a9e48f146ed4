"""A pytest plugin that keeps tests away from the files, agents and keys of whoever runs them."""

import os
import tempfile
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

# What is kept is listed, not what is dropped, so a new agent's variables need no entry.
KEPT = (
    "CI",
    "COLDSNAP_TEST_*",
    "COVERAGE_*",
    "DYLD_LIBRARY_PATH",
    "LANG",
    "LC_*",
    "LD_LIBRARY_PATH",
    "PATH",
    "PYTEST_*",
    "PYTHONDEVMODE",
    "PYTHONHASHSEED",
    "PYTHONPATH",
    "PYTHONPYCACHEPREFIX",
    "TMPDIR",
    # Windows starts no program without these.
    "COMSPEC",
    "PATHEXT",
    "SYSTEMROOT",
    "TEMP",
    "WINE*",
)
AGENTS = ("claude", "codex", "gemini", "opencode")
ENDINGS = ("", ".exe", ".cmd", ".bat")
XDG = {
    "XDG_CACHE_HOME": ".cache",
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_RUNTIME_DIR": ".",  # The only one that must exist.
    "XDG_STATE_HOME": ".local/state",
}


def move_home(patch, home):
    patch.setenv("HOME", str(home))
    patch.setenv("USERPROFILE", str(home))
    for name, folder in XDG.items():
        patch.setenv(name, str(Path(home, folder)))


def path_without_agents(scratch):
    """A folder that holds an agent's program gives way to links to its other programs."""
    folders = list(map(Path, os.get_exec_path()))
    for index, folder in enumerate(folders):
        if any(os.path.lexists(folder / (name + end)) for name in AGENTS for end in ENDINGS):
            folders[index] = scratch / str(index)
            folders[index].mkdir(parents=True)
            for program in folder.absolute().iterdir() if os.name == "posix" else ():
                if program.name not in AGENTS:
                    (folders[index] / program.name).symlink_to(program)
    return os.pathsep.join(map(str, folders))


def pytest_sessionstart(session):
    """Covers what runs outside a test: imports, and fixtures of a wider scope."""
    patch, home = pytest.MonkeyPatch(), tempfile.TemporaryDirectory(prefix="coldsnap-home-")
    session.config.add_cleanup(home.cleanup)
    session.config.add_cleanup(patch.undo)
    for name in list(os.environ):
        if not any(fnmatchcase(name, pattern) for pattern in KEPT):
            patch.delenv(name)
    move_home(patch, home.name)
    patch.setenv("PATH", path_without_agents(Path(home.name, "bin")))


@pytest.fixture(autouse=True)
def scratch_home():
    """An empty HOME for this test alone."""
    # A patch of its own, so that a test's `monkeypatch.undo()` leaves it in place.
    with tempfile.TemporaryDirectory(prefix="coldsnap-home-") as home:
        with pytest.MonkeyPatch.context() as patch:
            move_home(patch, home)
            yield Path(home)
