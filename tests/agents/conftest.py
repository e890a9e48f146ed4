import pytest

from benchmarks.agent_logs import ClaudeCodeLog, CodexLog
from tests.agents.support import CWD


@pytest.fixture
def claude(tmp_path):
    return ClaudeCodeLog(tmp_path / "home", CWD)


@pytest.fixture
def codex(tmp_path):
    return CodexLog(tmp_path / "home", CWD)


@pytest.fixture(params=["claude", "codex"])
def log(request):
    """A Session of each kind, in which nothing has been said yet."""
    return request.getfixturevalue(request.param)
