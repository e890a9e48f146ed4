import pytest

from tests import postgres


@pytest.mark.parametrize(
    ("ci", "outcome"), [("", pytest.skip.Exception), ("true", pytest.fail.Exception)]
)
def test_a_missing_server_skips_except_in_ci(monkeypatch, ci, outcome):
    def find_nothing():
        raise postgres.PostgresUnavailable("no initdb")

    monkeypatch.setattr(postgres, "find_binaries", find_nothing)
    monkeypatch.setenv("CI", ci)
    outcomes = (pytest.skip.Exception, pytest.fail.Exception)
    with pytest.raises(outcomes, match="no initdb") as caught, postgres.postgres_or_skip():
        pass
    assert caught.type is outcome
