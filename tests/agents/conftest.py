import pytest

from benchmarks.agent_logs import ClaudeCodeLog, CodexLog, GeminiCliLog, OpenCodeLog
from tests.agents.support import CWD


@pytest.fixture
def claude(tmp_path):
    return ClaudeCodeLog(tmp_path / "home", CWD)


@pytest.fixture
def codex(tmp_path):
    return CodexLog(tmp_path / "home", CWD)


@pytest.fixture
def gemini(tmp_path):
    return GeminiCliLog(tmp_path / "home", CWD)


@pytest.fixture
def opencode(tmp_path):
    return OpenCodeLog(tmp_path / "home", CWD)


@pytest.fixture(params=["claude", "codex"])
def log(request):
    """A Session of each kind, in which nothing has been said yet."""
    return request.getfixturevalue(request.param)
