"""`coldsnap init`. It prints what to do next and does none of it: the agents' files are theirs."""

import json
import os
import shlex
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from datetime import timedelta
from importlib.util import find_spec
from pathlib import Path
from textwrap import wrap
from typing import Any

import tomlkit

from coldsnap.cli import config, output
from coldsnap.cli.config import Setting, UsageError, flag
from coldsnap.cli.model import ROUTE, agents_on_path, keep_one_route, try_endpoint
from coldsnap.cli.options import (
    HistoryOptions,
    ModelOptions,
    SourceOptions,
    workspace_by_setting,
)
from coldsnap.cli.sessions import note_absent_exclusions
from coldsnap.evidence.redaction import redact
from coldsnap.ports import BackendError, ColdsnapError, SourceNotFound
from coldsnap.reasons import CAUSES
from coldsnap.sources import (
    KINDS,
    Location,
    anchored,
    as_url,
    found_homes,
    locate_all,
    open_source,
    shared_memory,
)
from coldsnap.system.files import replace_file
from coldsnap.wiring import WorkspaceBy, open_memory

# The endpoint was found and took the key, so the settings themselves may well be right.
_PASSING_CAUSES = ("rate-limited", "usage-limit", "no-usable-reply")

# Claude Code passes on 8,000 characters of a hook's output whole, and cuts what is much longer.
_HOOK_BYTES = 8000
# DSH reads it beside AGENTS.md. Claude Code and Codex ignore it, so it switches nothing off.
_DSH_FILE = "AGENTS.local.md"


class _NothingWritten(ColdsnapError):
    code = "not-configured"

    def __init__(self, why: str) -> None:
        super().__init__(f"{why} Nothing was written.")


class InitOptions(HistoryOptions, ModelOptions, SourceOptions):
    yes: bool = flag(
        "--yes", "-y", help="ask nothing; without --source, choose every home that is found"
    )
    no_check: bool = flag(help="do not try the model")
    workspace_by: WorkspaceBy = workspace_by_setting("git")


async def run(options: InitOptions) -> int:
    """What a flag or a variable sets is saved. Other keys of the file are kept."""
    asks = not options.yes and bool(sys.stdin and sys.stdin.isatty())
    memories, driven = await _choose_sources(options, asks)
    automated = await _choose_automated(options, driven, asks)
    await _choose_model(options, asks)

    # Variables too, because cron and the agents will not have them.
    settings = {
        name: getattr(options, name)
        for name in sorted(options.given | options.from_variables)
        if isinstance(options.parameters.get(name), Setting)
    }
    settings |= {"source": [str(each) for each in memories], "workspace_by": options.workspace_by}
    if automated is not None:
        settings["automated"] = automated
    # Spelled out, so that memory stays where it is when a source is added or dropped.
    own = (memory for memory in memories.values() if memory)
    memory = options.memory or next(own, None) or shared_memory()
    settings["memory"] = anchored(memory)
    if options.via or options.model:
        settings |= {"via": options.via, "base_url": options.base_url, "model": options.model}
        settings |= {name: None for name in ROUTE if not getattr(options, name)}
    if memory not in memories.values():
        await _try_memory(memory, options)
    _save(options.config, settings)
    note_absent_exclusions(options)

    output.say()
    output.say(f"Wrote {options.config}. No agent's files were changed.", "green")
    output.say(f"Memory is kept in {'the database' if as_url(memory) else settings['memory']}.")
    _show_steps(
        [*memories, *found_homes()],
        options.config,
        has_model=bool(options.via or options.model),
        takes_all=options.archived and not (options.since or options.exclude),
    )
    return output.DONE


async def _choose_sources(
    options: InitOptions, asks: bool
) -> tuple[dict[Location, str | None], int]:
    """The chosen sources, each with its own memory, and how many Sessions are automated."""
    if options.memory == "":
        raise SourceNotFound("the memory is an empty string")
    named = locate_all(options.source)
    chosen, driven = {}, 0
    for location in locate_all(map(str, named + found_homes())):
        label = f"{KINDS[location.kind].title}, {location.shown}"
        try:
            sessions, automated, memory = await _look_at(location, options)
        except BackendError as error:
            if location in named and ("source" in options.given or not asks):
                raise
            output.say(f"{label}: cannot be used: {error}", "yellow")
            continue
        output.say(f"{label}: {output.counted(sessions, 'Session')}")
        wanted = location in named if named else asks or options.yes
        if asks and "source" not in options.given:
            question = "  Consolidate them? Their turns will be sent to the model."
            wanted = await _agrees(question, default=wanted)
        elif named and not wanted:
            output.say("  Found, but not chosen.", "dim")
        if wanted:
            chosen[location] = memory
            driven += automated
    if chosen:
        return chosen, driven
    if not found_homes():
        raise SourceNotFound(
            "no home of DSH, Claude Code or Codex was found. Name one with --source"
        )
    if asks or options.yes:
        raise _NothingWritten("No source was chosen.")
    raise UsageError("there is no terminal to ask on: choose with --source, or all with --yes")


async def _choose_automated(options: InitOptions, count: int, asks: bool) -> bool | None:
    """None if nobody was asked."""
    if not count or "automated" in options.given:
        return None
    output.say(f"A program drove {output.counted(count, 'Session')}, as `claude -p` does.")
    if asks:
        question = "  Consolidate those too? Say yes if you talk through such a program."
        return await _agrees(question, default=options.automated)
    if not options.automated:
        output.say("  Skipped as automated. --automated takes them too.", "dim")
    return None


async def _look_at(location: Location, options: InitOptions) -> tuple[int, int, str | None]:
    async with open_source(location, quiet_for=options.quiet_for, limits=options.limits) as source:
        memory = location.place if isinstance(source.memory, tuple) else source.memory
        snapshots = await source.sessions.list_snapshots()
        automated = sum(each.automated and not each.header.subagent for each in snapshots)
        return len(snapshots), automated, memory


async def _try_memory(memory: str, options: InitOptions) -> None:
    """Makes a missing database: the agents will read it before anything is consolidated."""
    async with open_memory(
        (),
        memory=memory,
        create=True,
        workspace_by=options.workspace_by,
        direct_url=options.direct_url,
        limits=options.limits,
    ) as (store, _):
        await store.read(await store.resolve(str(options.config.parent)))


async def _choose_model(options: InitOptions, asks: bool) -> None:
    """Leaves the choice in `options`."""
    keep_one_route(options)
    ask_now = asks and "via" not in options.given and not {"base_url", "model"} <= options.given
    while True:
        if ask_now and not await _offer_agents(options):
            output.note("Memory is written by a model behind any OpenAI-compatible endpoint.")
            hint = " (such as http://localhost:11434/v1; empty to choose later)"
            question = "Base URL" if options.base_url else f"Base URL{hint}"
            options.base_url = await _answer(question, options.base_url)
            options.model = options.base_url and await _answer("Model name", options.model)
        if (fault := await _fault_of_the_model(options, asks)) is None:
            return
        if not asks:
            raise _NothingWritten(f"{fault} --no-check saves the settings untried.")
        output.note(fault)
        if not await _agrees("Try again? If not, nothing is written.", default=True):
            raise _NothingWritten("--no-check saves the settings untried.")
        ask_now = True


async def _offer_agents(options: InitOptions) -> bool:
    """Whether one was chosen. The settings of a former choice go."""
    if "base_url" in options.given | options.from_variables and not options.via:
        return False
    chosen = None
    for kind in sorted(agents_on_path(), key=lambda kind: kind != options.via):
        question = f"Write memory with {KINDS[kind].title}, on its sign-in and within its limits?"
        if await _agrees(question, default=not options.base_url):
            chosen = kind
            break
    if chosen != options.via:
        for name in ROUTE:
            if name != "model" or options.via or "model" not in options.given:
                setattr(options, name, None)
        options.via = chosen
    return chosen is not None


async def _fault_of_the_model(options: InitOptions, asks: bool) -> str | None:
    try:
        _refuse_keys(options)
        trial = await try_endpoint(options, send=not options.no_check)
    except UsageError as error:
        if not asks:
            raise
        return f"That will not do: {error}."
    if trial is None:
        return None
    if trial.cause is None:
        name = KINDS[options.via].title if options.via else f"The model {options.model}"
        output.say(f"{name} answers.", "green")
        return None
    why, remedy = CAUSES[trial.cause]
    fault = f"{why} {remedy} ({trial.cause}: {trial.detail})"
    if trial.cause not in _PASSING_CAUSES:
        return fault
    output.note(f"Warning: {fault}")
    return None


def _refuse_keys(options: InitOptions) -> None:
    query = (options.base_url or "").partition("?")[2]
    for name, text in ("base URL", query), ("extra body", options.extra_body or ""):
        if redact(text) != text:
            raise UsageError(f"the {name} holds a key, which no file may: set COLDSNAP_API_KEY")


async def _answer(question: str, default: str | None = None) -> str | None:
    answer = await output.ask(f"{question} [{default}]:" if default else f"{question}:")
    if answer is None:
        raise _NothingWritten("The input ended.")
    return answer or default


async def _agrees(question: str, *, default: bool) -> bool:
    while True:
        answer = await _answer(f"{question} [{'Y/n' if default else 'y/N'}]")
        if answer is None or answer.lower() in ("y", "yes", "n", "no"):
            return default if answer is None else answer.lower().startswith("y")


def _save(path: Path, settings: Mapping[str, Any]) -> None:
    """Comments and other keys stay, and so does a link into someone's dotfiles."""
    document = tomlkit.parse(config.read_text(path))
    for name, value in settings.items():
        if isinstance(value, list | tuple):
            value = list(dict.fromkeys(value))
        elif isinstance(value, timedelta):
            days, rest = divmod(int(value.total_seconds()), 86400)
            value = f"{int(value.total_seconds())}s" if rest else f"{days}d"
        key = name.replace("_", "-")
        document.pop(f"no-{key}", None)
        if value is None:
            document.pop(key, None)
        else:
            document[key] = value
    try:
        data = tomlkit.dumps(document).encode()
    except UnicodeEncodeError:
        raise _NothingWritten("A path or a name is not UTF-8, which TOML requires.") from None
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path.resolve(), data)  # For the owner alone: a URL may hold a password.


def _show_steps(homes: Sequence[Location], file: Path, *, has_model: bool, takes_all: bool) -> None:
    """`homes` are the agents to connect. Of two of one kind, the first is named."""
    places = dict(reversed(homes))
    into = ["--into", _DSH_FILE] if "dsh" in places else []

    def command(*arguments: str) -> list[str]:
        # In full: an agent or cron has neither this PATH nor these variables.
        return [*_program(), *arguments, "--config", str(file)]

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
