import gc
import os
import signal
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests import flushing
from tests.isolation import pytest_sessionstart, scratch_home  # noqa: F401 - for pytest to find
from tests.postgres import postgres_or_skip
from tests.threadless import threadless_module, threads  # noqa: F401 - for pytest to find

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

SHARED = Path(__file__).resolve().parents[2] / "shared"
# They test how files are told apart and replaced, and tmpfs never uses an inode number again.
ON_DISK = (
    "tests/adapters/",
    "tests/agents/",
    "tests/conformance/test_our_adapters.py::test_dsh",
    "tests/conformance/test_our_adapters.py::test_markdown",
    "tests/dsh/",
    "tests/markdown/",
)
# What needs nothing of Linux. Other systems run only these.
PORTABLE = (
    "tests/conformance/test_our_adapters.py",
    "tests/markdown/test_commit.py",
    "tests/markdown/test_concurrency.py",
    "tests/markdown/test_crashes.py",
    "tests/markdown/test_hand_edits.py",
    "tests/pipeline/",
    "tests/systems/",
    "tests/test_values.py",
)


def pytest_ignore_collect(collection_path, config):
    if sys.platform != "linux" and collection_path.name.startswith("test_"):
        name = collection_path.relative_to(config.rootpath).as_posix()
        return not name.startswith(PORTABLE) or None
    return None


def pytest_terminal_summary(terminalreporter):
    if sys.platform != "linux":
        terminalreporter.line("Only PORTABLE of tests/conftest.py ran. The rest needs Linux.")


def pytest_runtest_setup(item):
    if sys.platform == "win32" and item.get_closest_marker("posix"):
        pytest.skip("it needs modes, links, pipes, forks or open files as POSIX has them")


def pytest_configure(config):
    if sys.platform == "win32" and "WINEPREFIX" in os.environ:
        del sys.modules["_winapi"].CopyFile2  # Wine lacks it, and shutil can do without.
    # A background job ignores Ctrl-C, and so would every process that a test starts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    gc.disable()  # Until the test modules, and the frameworks that they import, have loaded.
    # A false alarm after gc.freeze(), which the command line calls too: it hides referrers.
    config.addinivalue_line("filterwarnings", "ignore:It looks like `register_random` was passed")


def pytest_collection_finish():
    # All that was imported stays to the end, so the collector need not walk it again and again.
    gc.collect()
    gc.freeze()
    gc.set_threshold(10_000)
    gc.enable()


@pytest.fixture(scope="session", autouse=True)
def shortcuts():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(Path(__file__).with_name("startup")), prepend=os.pathsep)
        # A command freezes the heap. Here that would keep the garbage of every test before it.
        patch.setattr(gc, "freeze", lambda: None)
        patch.setattr(os, "fsync", flushing.fsync)
        yield


@pytest.fixture
def tmp_path(tmp_path, request):
    """scripts/test.py keeps it in memory where it can, except for these."""
    if request.node.nodeid.startswith(ON_DISK) and "PYTEST_DEBUG_TEMPROOT" in os.environ:
        with tempfile.TemporaryDirectory(prefix="coldsnap-test-") as folder:
            yield Path(folder).resolve()
    else:
        yield tmp_path


@pytest.fixture(scope="session")
def postgres():
    """One server for each worker. A test that stops it starts it again."""
    # The smallest lock table that a server can have, so that a lock for each Session would fill it.
    with postgres_or_skip(max_locks_per_transaction=10, max_connections=50) as server:
        yield server


@pytest.fixture(params=["trio", "asyncio"])
def anyio_backend(request):
    return request.param


@pytest.fixture(scope="session")
def corpus():
    """Homes that real DSH releases wrote. They are not part of this repository."""
    if not (SHARED / "corpus").is_dir():
        pytest.skip("the recorded DSH homes are absent: ../shared/corpus")
    return SHARED / "corpus"


@pytest.fixture
def dsh_tools(monkeypatch):
    """The Python that has the real DSH installed, and the folder of tools that run it offline."""
    tools = SHARED / "hosts" / "tools"
    if not tools.is_dir():
        pytest.skip("the tools that drive DSH are absent: ../shared/hosts/tools")
    if not (python := os.environ.get("COLDSNAP_TEST_DSH_PYTHON")):
        pytest.skip("set COLDSNAP_TEST_DSH_PYTHON to a Python that has deepseek-harness-sdk")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # That folder is not ours to write in.
    return python, tools
