import pytest

from coldsnap.cli import main
from tests.consolidation.conftest import endpoint  # noqa: F401 - for pytest to find
from tests.consolidation.sites import Outcome


@pytest.fixture
def coldsnap(capfd):
    """Runs a command in this process."""

    def run(*arguments):
        return Outcome(main([*map(str, arguments)]), *capfd.readouterr())

    return run


@pytest.fixture
def config_file(scratch_home):
    path = scratch_home / ".config/coldsnap/config.toml"
    path.parent.mkdir(parents=True)
    return path
