"""Flag, else variable, else file: one mechanism for every command."""

import subprocess
import sys
from datetime import datetime

import pytest

from coldsnap import SourceNotFound, connect
from coldsnap.cli import dispatch
from tests.dsh.homes import Home


def parsed(*arguments):
    return dispatch.parse(arguments).options


def test_a_flag_beats_a_variable_which_beats_the_file(config_file, monkeypatch):
    def settings(*flags):
        args = parsed("consolidate", "--all", *flags)
        return args.source, args.idle, args.archived

    assert settings() == ((), 1800, True)
    config_file.write_text('source = ["dsh:/a", "dsh:/b"]\nidle = "1h"\narchived = false\n')
    assert settings() == (("dsh:/a", "dsh:/b"), 3600, False)
    monkeypatch.setenv("COLDSNAP_SOURCE", '["/c", "/d"]')
    monkeypatch.setenv("COLDSNAP_IDLE", " ")
    monkeypatch.setenv("COLDSNAP_NO_ARCHIVED", "0")
    assert settings() == (("/c", "/d"), 3600, True)
    monkeypatch.setenv("COLDSNAP_SOURCE", "/c:d,e")
    assert settings()[0] == ("/c:d,e",)
    # Also where the flag repeats its default.
    assert settings("--source", "/e", "--idle", "30m", "--no-archived") == (("/e",), 1800, False)


def test_values_may_have_their_own_toml_types(config_file):
    config_file.write_text(
        'source = "dsh:/a"\nidle = 1.5\nlimit = 7\nsince = 2026-01-31\njson = true'
    )
    args = parsed("consolidate", "--all")
    assert (args.source, args.idle, args.limit, args.json) == (("dsh:/a",), 1.5, 7, True)
    assert args.since == datetime(2026, 1, 31).astimezone()
    assert parsed("list").limit is None  # The same word, but not the same setting.


def test_a_place_in_the_file_does_not_depend_on_the_cwd(
    config_file, scratch_home, tmp_path, monkeypatch
):
    config_file.write_text(
        'source = ["dsh", "old", "sqlite:///a.db"]\nmemory = "~/m"\nexclude = ["../x"]'
    )
    (tmp_path / "dsh").mkdir()
    monkeypatch.chdir(tmp_path)
    args = parsed("consolidate", "--all")
    assert list(args.source) == [
        f"dsh:{scratch_home}/.dsh",
        f"{config_file.parent}/old",
        f"sqlite:///{config_file.parent}/a.db",
    ]
    assert (args.memory, args.exclude) == (f"{scratch_home}/m", (f"{scratch_home}/.config/x",))


def test_subcommands_are_covered_and_a_flag_may_come_before_them(config_file):
    assert parsed("memory", "log").memory is None
    config_file.write_text('memory = "/file"')
    assert parsed("memory", "log").memory == "/file"
    assert parsed("memory", "--memory", "log", "search", "x").memory == "log"
    assert parsed("memory", "search", "x", "--memory", "log").memory == "log"


def test_a_file_or_value_that_is_not_used_is_not_judged(config_file, tmp_path):
    config_file.write_text('quiet-for = "soon"')
    assert parsed("memory", "log", "--quiet-for", "1s").quiet_for == 1
    config_file.write_text("not TOML")
    (other := tmp_path / "other.toml").write_text("quiet-for = 2")
    assert parsed("memory", "log", "--config", str(other)).quiet_for == 2
    with pytest.raises(SystemExit, match=r"^0$"):
        parsed("memory", "log", "--config", str(config_file), "--help")


def test_exclusions_add_up(config_file, monkeypatch):
    config_file.write_text('exclude = ["/file"]')
    monkeypatch.setenv("COLDSNAP_EXCLUDE", "/variable")
    assert parsed("watch").exclude == ("/variable", "/file")
    assert parsed("watch", "--exclude", "/flag").exclude == ("/flag", "/variable", "/file")


def test_a_variable_is_blamed_for_its_value_and_passes_a_namesake_by(coldsnap, monkeypatch):
    monkeypatch.setenv("COLDSNAP_LIMIT", "many")
    assert "COLDSNAP_LIMIT: 'many' is not" in coldsnap("consolidate", "--all").err
    assert parsed("list").limit is None


def test_a_flag_is_not_taken_for_a_missing_value(coldsnap):
    outcome = coldsnap("consolidate", "--all", "--exclude", "--dry-run")
    assert (outcome.status, "'--exclude' requires an argument" in outcome.err) == (2, True)
    assert coldsnap("memory", "add", "text", "--name").status == 2
    assert parsed("memory", "edit", "a", "--text=--global").text == "--global"


@pytest.mark.parametrize("text", ["- use the tabs", "--force is never allowed"])
def test_a_sentence_may_start_with_a_hyphen(text):
    options = parsed("memory", "add", text, "--description", text, "--global")
    assert (options.text, options.description, options.is_global) == (text, text, True)
    options = parsed("memory", "move", text, "/new")
    assert (options.old.endswith(text), options.new) == (True, "/new")


@pytest.mark.parametrize(
    "saved",
    [
        b'\xef\xbb\xbfmodel = "caf\xc3\xa9"\r\n',
        b'# mine\r\rmodel = "caf\xc3\xa9"\r',
        b"\n\t\"model\"='caf\xc3\xa9'  # no newline",
    ],
)
def test_a_file_as_editors_save_it(config_file, saved):
    config_file.write_bytes(saved)
    assert parsed("doctor").model == "café"


@pytest.mark.parametrize(
    ("saved", "says"),
    [
        ("sorce = []", "unknown key `sorce`"),
        ('base_url = "x"', "Did you mean `base-url`?"),
        ('[coldsnap]\nmodel = "x"', "no [heading]"),
        ('[memory]\npath = "x"', "no [heading]"),
        ('api-key = "hunter2"', "COLDSNAP_API_KEY"),
        ('OPENAI_API_KEY = "hunter2"', "COLDSNAP_API_KEY"),
        ("memory = ~/hunter2", "line 1"),
        ("memory = “x”", "straight quotes"),
        ('memory = ["a", "b"]', "one value"),
        ("memory = true", "takes a value"),
        ('memory = "a\\u0000"', "NUL"),
        ('memory = "$HOME/m"', "~/"),
        ('source = ["codex:${CODEX_HOME}"]', "not expanded"),
        ('source = ["codex:"]', "empty"),
        ('json = "no"', "true or false"),
        ('quiet-for = "soon"', "`quiet-for` in"),
        ('quiet-for = "postgresql://u:hunter2@127.0.0.1/db"', "`quiet-for` in"),
        ('workspace-by = "svn"', "'directory', 'git'"),
        ('model = "x"'.encode("utf-16"), "UTF-8"),
        ('model = "é"'.encode("cp1252"), "UTF-8"),
    ],
)
def test_a_fault_in_the_file_is_named(coldsnap, config_file, saved, says):
    config_file.write_bytes(saved if isinstance(saved, bytes) else saved.encode())
    outcome = coldsnap("list")
    assert (outcome.status, outcome.err.count("\n")) == (2, 1)
    assert says in outcome.err
    assert str(config_file) in outcome.err
    assert "hunter2" not in outcome.err
    with pytest.raises(SystemExit, match=r"^0$"):
        coldsnap("list", "--help")


@pytest.mark.parametrize("key", ["yes", "all", "allow-empty", "redo", "dry-run"])
def test_consent_is_never_stored(coldsnap, config_file, monkeypatch, key):
    config_file.write_text(f"{key} = true")
    from_file = coldsnap("consolidate", "s", "--dry-run")
    config_file.unlink()
    monkeypatch.setenv(f"COLDSNAP_{key.upper().replace('-', '_')}", "1")
    for outcome in from_file, coldsnap("consolidate", "s"):
        assert outcome.status == 2
        assert f"--{key} is only taken from the command line" in outcome.err


def test_another_file_can_be_named_and_must_exist(coldsnap, config_file, tmp_path):
    config_file.write_text('model = "usual"')
    other = tmp_path / "other.toml"
    assert "no configuration file" in coldsnap("list", "--config", other).err
    other.write_text('model = "other"')
    assert parsed("doctor", "--config", str(other)).model == "other"


def test_list_loads_no_other_command_for_the_usual_keys(config_file, tmp_path):
    Home(tmp_path / "home").write("s")
    others = 'model = "m"\nsince = "30d"\nlimit = 1\ninterval = 1\nport = 1\ninto = "A.md"'
    config_file.write_text(f'source = ["{tmp_path}/home"]\n{others}')
    code = "import sys, coldsnap.cli; coldsnap.cli.main(['list']); print(*sys.modules)"
    out = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert out.startswith("s\t")
    heavy = {"coldsnap.consolidation", "openai", "rich", "tomlkit"}
    assert not heavy & set(out.split())


@pytest.mark.anyio
async def test_the_library_reads_no_settings(config_file, tmp_path, monkeypatch):
    config_file.write_text(f'source = ["{tmp_path}"]')
    monkeypatch.setenv("COLDSNAP_SOURCE", str(tmp_path))
    with pytest.raises(SourceNotFound, match=r"\.dsh"):
        async with connect():
            pass
