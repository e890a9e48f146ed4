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
)
XDG = {
    "XDG_CACHE_HOME": ".cache",
    "XDG_CONFIG_HOME": ".config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_RUNTIME_DIR": ".",  # The only one that must exist.
    "XDG_STATE_HOME": ".local/state",
}


def move_home(patch, home):
    patch.setenv("HOME", str(home))
    for name, folder in XDG.items():
        patch.setenv(name, str(Path(home, folder)))


def pytest_sessionstart(session):
    """Covers what runs outside a test: imports, and fixtures of a wider scope."""
    patch, home = pytest.MonkeyPatch(), tempfile.TemporaryDirectory(prefix="coldsnap-home-")
    session.config.add_cleanup(home.cleanup)
    session.config.add_cleanup(patch.undo)
    for name in list(os.environ):
        if not any(fnmatchcase(name, pattern) for pattern in KEPT):
            patch.delenv(name)
    move_home(patch, home.name)


@pytest.fixture(autouse=True)
def scratch_home():
    """An empty HOME for this test alone."""
    # A patch of its own, so that a test's `monkeypatch.undo()` leaves it in place.
    with tempfile.TemporaryDirectory(prefix="coldsnap-home-") as home:
        with pytest.MonkeyPatch.context() as patch:
            move_home(patch, home)
            yield Path(home)
