import pytest

from coldsnap import user_cwd, workspace_for


def test_no_id_steers_or_shows_in_its_workspace():
    ids = [
        "ann",
        "Ann",
        "ann/",
        "ann ",
        "bob/../ann",
        "/users/ann",
        "ann\0",
        "..",
        "",
        "ann" * 9999,
    ]
    ids += ["\xe9", "e\u0301", "\ud800", "\ud801", "\ufffd", "?", "\U0001f600", "\ud83d\ude00"]
    workspaces = [workspace_for(user_cwd(user_id)) for user_id in ids]
    assert len({workspace.key for workspace in workspaces}) == len(ids)
    assert not any("ann" in workspace.name for workspace in workspaces)
    assert user_cwd("ann", b"one") != user_cwd("ann", b"two")


def test_the_rule_never_changes_since_stored_memory_depends_on_it():
    assert user_cwd("") == "/users/user-b613679a0814d9ec772f95d778c35fc5"


def test_an_id_is_text():
    with pytest.raises(TypeError, match="not NoneType"):
        user_cwd(None)
