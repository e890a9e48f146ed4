"""What `connect` and `disconnect` do to the agents' settings."""

import json
import sys
import tomllib

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from coldsnap.adapters.homes.settings import JsonFile, SettingsFiles
from tests.cli.test_init import typing

CLAUDE, CLAUDE_STATE = ".claude/settings.json", ".claude.json"
HOOKS, CODEX, DSH = ".codex/hooks.json", ".codex/config.toml", ".dsh/cordis.patch.yml"
THEIRS = {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": "date"}]}]}}
KINDS = "claude-code", "codex", "dsh"


@pytest.fixture
def home(scratch_home):
    for name in ".claude", ".codex", ".dsh":
        (scratch_home / name).mkdir()
    return scratch_home


def settings(home):
    paths = [*home.glob(".claude*"), *home.glob(".c[lo][ad]*/*"), *home.glob(".dsh/*")]
    return {path: (path.read_bytes(), path.lstat().st_mode) for path in paths if path.is_file()}


@pytest.mark.parametrize(
    "files",
    [
        {},
        {CLAUDE: "{}", CLAUDE_STATE: '{"mcpServers": {}}', HOOKS: "{\n}\n", CODEX: "", DSH: "[]\n"},
        {
            CLAUDE: json.dumps({"env": {"KEY": "hunter2", "é": "\\"}, **THEIRS}, indent="\t"),
            CLAUDE_STATE: '{"n":1.10,"mcpServers":{"other":{"command":"x"}}}',
            HOOKS: "\ufeff" + json.dumps(THEIRS, indent=4).replace("\n", "\r\n"),
            CODEX: '# Mine.\r\nmodel = "m"  # fast\r\n\r\n[mcp_servers.other]\r\ncommand = "x"',
            DSH: "# Mine.\n- id: system-prompt\n  config:\n    suffix: !!js a()  # why\n# End",
        },
        {DSH: '[{"id": "otel", "disabled": true}]', CODEX: 'model = "m"\n\n'},
    ],
    ids=["none", "empty", "as people save them", "flow"],
)
def test_disconnect_restores_every_byte(coldsnap, home, files):
    for name, text in files.items():
        (home / name).write_bytes(text.encode())
        (home / name).chmod(0o640)
    before = settings(home)
    outcome = coldsnap("connect", *KINDS, "--yes")
    assert (outcome.status, "hunter2" in outcome.out, "/hooks" in outcome.out) == (0, False, True)
    for name in CLAUDE, HOOKS:
        assert len(json.loads((home / name).read_bytes())["hooks"]) == 4
    server = tomllib.loads((home / CODEX).read_text())["mcp_servers"]["coldsnap"]
    assert (set(server), "--tools-only" in server["args"]) == ({"command", "args"}, True)
    assert yaml.load((home / DSH).read_text(), yaml.BaseLoader)[-1]["insert"][0]["id"] == "coldsnap"

    connected = settings(home)
    assert "connected already" in coldsnap("connect").out
    assert settings(home) == connected
    assert coldsnap("disconnect", "--yes").status == 0
    assert settings(home) == before


def test_later_changes_and_links_stay(coldsnap, home, tmp_path):
    (mine := tmp_path / "dotfile").write_text("{}")
    (home / CLAUDE).symlink_to(mine)
    coldsnap("connect", *KINDS, "--yes")
    changed = json.loads(mine.read_text()) | {"model": "opus"}
    changed["hooks"]["SessionStart"] += THEIRS["hooks"]["SessionStart"]
    mine.write_text(json.dumps(changed))
    with (home / CODEX).open("a") as file:
        file.write("\n# Why.\n[other]\nkey = 1\n")
    (home / ".config/coldsnap/config.toml").write_text("broken =")
    coldsnap("disconnect", "claude-code", "codex", "--yes")
    assert (home / CLAUDE).is_symlink()
    assert json.loads(mine.read_text()) == {**THEIRS, "model": "opus"}
    assert (home / CODEX).read_text().strip() == "# Why.\n[other]\nkey = 1"
    assert (home / DSH).exists()


def test_the_lines_of_the_last_release_are_replaced(coldsnap, home):
    old = "'/my env/coldsnap' memory --max-memory-bytes 8000 --config /c.toml"
    own = "coldsnap memory search deploy"
    handlers = [{"type": "command", "command": each} for each in (old, own)]
    (home / CLAUDE).write_text(json.dumps({"hooks": {"SessionStart": [{"hooks": handlers}]}}))
    server = {"coldsnap": {"command": "coldsnap", "args": ["mcp"]}}
    (home / CLAUDE_STATE).write_text(json.dumps({"projects": {"/shop": {"mcpServers": server}}}))
    (home / CODEX).write_text(
        '[mcp_servers.coldsnap]\ncommand = "coldsnap"\nargs = [\n  "mcp",\n]\nrequired = true\n'
    )
    (home / DSH).write_text(
        "- insert:\n    - id: coldsnap\n      name: mcp-client\n"
        "      config: {command: coldsnap, args: [mcp]}\n    # Mine.\n    - id: other\n"
    )
    assert coldsnap("connect", *KINDS, "--yes").status == 0
    [group] = json.loads((home / CLAUDE).read_text())["hooks"]["SessionStart"]
    assert ["coldsnap.hook" in group["hooks"][0]["command"], group["hooks"][1:]] == [
        True,
        handlers[1:],
    ]
    assert json.loads((home / CLAUDE_STATE).read_text())["projects"]["/shop"]["mcpServers"] == {}
    assert "required" not in (home / CODEX).read_text()
    assert (home / DSH).read_text().startswith("- insert:\n    # Mine.\n    - id: other\n- {")


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        (CLAUDE, b'{"a": 1,}', "not valid JSON"),
        (CLAUDE, b'{"hooks": []}', "`hooks` that is not an object"),
        (HOOKS, "{}".encode("utf-16"), "not UTF-8"),
        (CODEX, b"a = = 1", "not valid TOML"),
        (CODEX, b"mcp_servers = {}", "inline"),
        (DSH, b"- [", "not valid YAML"),
        (DSH, b"a: 1", "does not hold a list"),
    ],
)
def test_one_bad_file_stops_all_changes(coldsnap, home, name, data, cause):
    (home / name).write_bytes(data)
    before = settings(home)
    outcome = coldsnap("connect", *KINDS, "--yes")
    assert (outcome.status, name in outcome.err, cause in outcome.err) == (1, True, True)
    assert settings(home) == before


def test_nothing_changes_without_a_yes(coldsnap, home, monkeypatch):
    assert coldsnap("connect", "codex").status == 2
    assert coldsnap("connect", "emacs", "--yes").status == 2
    assert "coldsnap connect" in coldsnap("init", "--yes").out
    with typing(monkeypatch, "n\n"):
        outcome = coldsnap("connect")
    assert (outcome.status, "coldsnap.hook" in outcome.out, settings(home)) == (1, True, {})


def test_init_advises_connecting_only_while_it_is_needed(coldsnap, home):
    assert coldsnap("init", "--yes", "--connect").status == 0
    assert "coldsnap connect" not in coldsnap("init", "--yes").out
    assert coldsnap("disconnect", "codex", "--yes").status == 0
    assert "coldsnap connect" in coldsnap("init", "--yes").out


def test_a_new_source_does_not_move_the_memory(coldsnap, home, config_file):
    coldsnap("connect", "codex", "--yes")
    assert tomllib.loads(config_file.read_text()) == {
        "memory": f"{home}/.dsh/memory",
        "source": [f"dsh:{home}/.dsh", f"codex:{home}/.codex"],
    }
    assert not (home / DSH).exists()


def test_doctor_names_each_break(coldsnap, home):
    def causes():
        report = json.loads(coldsnap("doctor", "--json").out)
        return " ".join(problem["cause"] for problem in report["problems"])

    coldsnap("init", "--yes", "--source", "claude-code")
    assert "not connected" in causes()
    coldsnap("connect", "--yes")
    assert causes() == ""
    assert "last given: never" in coldsnap("doctor").out
    good = (home / CLAUDE).read_text()
    for text, cause in (
        (good.replace(sys.executable, "/gone/python"), "/gone/python, does not exist"),
        (good.replace("SessionEnd", "Stop"), "not those of this installation"),
        (good.replace("{", '{"disableAllHooks": true,', 1), "switched off"),
        ("{", "not valid JSON"),
    ):
        (home / CLAUDE).write_text(text)
        assert cause in causes()


VALUES = st.recursive(
    st.none() | st.integers() | st.text('a,"/{]\\\n', max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=6,
)


@given(st.dictionaries(st.sampled_from("abc"), VALUES), VALUES, st.sampled_from([None, 0, 2, "\t"]))
def test_json_is_edited_in_place(tmp_path, data, value, indent):
    text = "// Mine, all.\n" + json.dumps(data, indent=indent)
    (path := tmp_path / "settings.json").write_text(text)
    file = JsonFile(files := SettingsFiles(), path, comments=True)
    file.put("new", "list", 0, value=[value])
    assert file.get() == data | {"new": {"list": [[value]]}}
    file.remove("new", "list", 0)
    assert files.edits() == []
    for key in list(data):
        file.remove(key)
        del data[key]
        assert file.get() == data
