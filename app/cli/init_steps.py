"""What `init` tells its user to do next. It does none of it: the agents' files are theirs."""

import json
import os
import shlex
import sys
import sysconfig
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from textwrap import wrap

import tomlkit

from coldsnap.cli import output
from coldsnap.sources import Location

# Claude Code passes on 8,000 characters of a hook's output whole, and cuts what is much longer.
_HOOK_BYTES = 8000
# DSH reads it beside AGENTS.md. Claude Code and Codex ignore it, so it switches nothing off.
_DSH_FILE = "AGENTS.local.md"


def show_steps(
    homes: Sequence[Location], config: Path, *, has_model: bool, takes_all: bool
) -> None:
    """`homes` are the agents to connect. Of two of one kind, the first is named."""
    places = dict(reversed(homes))
    into = ["--into", _DSH_FILE] if "dsh" in places else []

    def command(*arguments: str) -> list[str]:
        # In full: an agent or cron has neither this PATH nor these variables.
        return [*_program(), *arguments, "--config", str(config)]

    _heading("1. See what the first run would cost")
    _code(shlex.join(command("consolidate", "--all", "--dry-run")))
    _text(
        "That is all history, archived Sessions too. " * takes_all
        + "For less, run `coldsnap init` again with --since 30d, --no-archived or --exclude DIR."
    )

    _heading("2. Give each agent the memory")
    if "claude-code" in places:
        hook = shlex.join(command("memory", "--max-memory-bytes", str(_HOOK_BYTES)))
        hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": hook}]}]}
        _text(
            f"Claude Code: merge this into {os.path.join(places['claude-code'], 'settings.json')}"
        )
        _code(json.dumps({"hooks": hooks}, ensure_ascii=False))
        _text(
            "Claude Code deletes its logs after 30 days, and what was not consolidated by then is "
            "lost. `cleanupPeriodDays` in that file keeps them longer."
        )
    if "codex" in places:
        program, *arguments = command("mcp")
        server = {
            "command": program,
            "args": arguments,
            "required": True,
            "startup_timeout_sec": 30,
        }
        _text(f"Codex: add this to the end of {os.path.join(places['codex'], 'config.toml')}")
        _code(tomlkit.dumps({"mcp_servers": {"coldsnap": server}}))
        _text(
            "`required` makes Codex wait for the memory before the first prompt. So remove these "
            "lines before you remove coldsnap."
        )
        if find_spec("mcp") is None:
            _text("First install coldsnap's `mcp` extra, which is missing here.")
    if into:
        _text(
            f"DSH: the commands below keep the memory in each project's {_DSH_FILE}, which DSH "
            "reads. Add that name to your global Git ignore file."
        )
    _text(
        "Any other agent can run `coldsnap mcp`, or read a file that --into keeps. Do not use "
        "CLAUDE.local.md or CLAUDE.md for that where a project has AGENTS.md: Claude Code then "
        "stops reading AGENTS.md. Nor AGENTS.override.md: for Codex it replaces AGENTS.md."
    )

    _heading("3. Keep consolidation running")
    if not has_model:
        _text("First choose a model: run `coldsnap init` again with --base-url and --model.")
    _text(
        "Leave this running. It reviews each Session once it has been closed and idle a while, "
        "and --daily-tokens N caps what it spends:"
    )
    _code(shlex.join(command("watch", *into)))
    _text("Or add this line with `crontab -e`:")
    line = shlex.join(command("consolidate", "--all", "--yes", *into))
    _code("*/30 * * * * " + line.replace("%", r"\%"))
    _text(
        "If the endpoint needs a key, set COLDSNAP_API_KEY for it: in that shell, or in a line "
        "`COLDSNAP_API_KEY=...` above it in the crontab. coldsnap's own file holds no key."
    )


def _program() -> list[str]:
    script = os.path.join(sysconfig.get_path("scripts"), "coldsnap")
    # -P: a project's own modules must not be imported just because an agent runs there.
    return [script] if os.access(script, os.X_OK) else [sys.executable, "-P", "-m", "coldsnap"]


def _heading(text: str) -> None:
    output.say()
    output.say(text, "bold")


def _text(text: str) -> None:
    output.say()
    for line in wrap(text, 96, break_long_words=False, break_on_hyphens=False):
        output.say(line)


def _code(text: str) -> None:
    output.say()
    for line in text.strip().split("\n"):
        output.say(f"    {line}", "cyan")
