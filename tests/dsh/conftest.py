import pytest

from tests.dsh.homes import Home


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / "home")
