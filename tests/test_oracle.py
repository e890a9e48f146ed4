"""The load benchmark's oracle must be able to fail."""

import pytest

from benchmarks.load.oracle import Accepted, History, fault


@pytest.mark.parametrize(
    ("revision", "content", "began", "ended", "finding"),
    [
        ("r1", 11, 2, 3, None),
        ("r1", 11, 4.5, 7, None),
        ("r2", 22, 20, 21, None),
        ("r9", 11, 2, 3, "never"),
        ("r1", 22, 2, 12, "not those"),
        ("r1", 11, 12, 13, "not the present"),
        ("r1", 11, 4.5, 5.5, "live"),
    ],
)
def test_verdicts(revision, content, began, ended, finding):
    history = History(barred=((4, 6),))
    history.wrote("r1", 11, 0, 1)
    history.wrote("r2", 22, 10, 11)
    verdict = fault(Accepted("s", revision, content, began, ended), {"s": history})
    assert verdict is None if finding is None else finding in verdict
