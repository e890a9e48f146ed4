"""`coldsnap init`"""

import argparse
import sys
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

import tomlkit

from coldsnap.cli import config, output
from coldsnap.cli.batch_options import add_history_options, note_absent_exclusions
from coldsnap.cli.endpoint import try_endpoint
from coldsnap.cli.init_steps import show_steps
from coldsnap.cli.model_options import add_model_options
from coldsnap.cli.options import UsageError, add_source_options, limits_from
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
from coldsnap.wiring import open_memory

# The endpoint was found and took the key, so the settings themselves may well be right.
_PASSING_CAUSES = ("rate-limited", "no-usable-reply")
_NOT_SAVED = {"check", "config", "yes"}


class _NothingWritten(ColdsnapError):
    code = "not-configured"

    def __init__(self, why: str) -> None:
        super().__init__(f"{why} Nothing was written.")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "What a flag or a variable sets is saved. Other keys of the file are kept."
    parser.add_argument(
        "--yes",
        "-y",
        action="store_true",
        help="ask nothing; without --source, choose every home that is found",
    )
    config.per_run(
        parser.add_argument(
            "--no-check", dest="check", action="store_false", help="do not try the endpoint"
        )
    )
    add_source_options(parser, workspace_by="git")
    add_history_options(parser.add_argument_group("which Sessions"))
    add_model_options(parser)


async def run(args: argparse.Namespace) -> int:
    asks = not args.yes and bool(sys.stdin and sys.stdin.isatty())
    memories = await _choose_sources(args, asks)
    await _choose_model(args, asks)

    # Variables too, because cron and the agents will not have them.
    named = (args.given | args.from_variables) - _NOT_SAVED
    settings = {name: getattr(args, name) for name in sorted(named)}
    settings |= {"source": [str(each) for each in memories], "workspace_by": args.workspace_by}
    # Spelled out, so that memory stays where it is when a source is added or dropped.
    own = (memory for memory in memories.values() if memory)
    memory = args.memory or next(own, None) or shared_memory()
    settings["memory"] = anchored(memory)
    if args.model:
        settings |= {"base_url": args.base_url, "model": args.model}
    if memory not in memories.values():
        await _try_memory(memory, args)
    _save(args.config, settings)
    note_absent_exclusions(args)

    output.say()
    output.say(f"Wrote {args.config}. No agent's files were changed.", "green")
    output.say(f"Memory is kept in {'the database' if as_url(memory) else settings['memory']}.")
    show_steps(
        [*memories, *found_homes()],
        args.config,
        has_model=bool(args.model),
        takes_all=args.archived and not (args.since or args.exclude),
    )
    return output.DONE


async def _choose_sources(args: argparse.Namespace, asks: bool) -> dict[Location, str | None]:
    """The chosen sources, each with the place of its own memory if it has one."""
    if args.memory == "":
        raise SourceNotFound("the memory is an empty string")
    named = locate_all(args.source or ())
    chosen = {}
    for location in locate_all(map(str, named + found_homes())):
        label = f"{KINDS[location.kind].title}, {location.shown}"
        try:
            sessions, memory = await _look_at(location, args)
        except BackendError as error:
            if location in named and ("source" in args.given or not asks):
                raise
            output.say(f"{label}: cannot be used: {error}", "yellow")
            continue
        output.say(f"{label}: {output.counted(sessions, 'Session')}")
        wanted = location in named if named else asks or args.yes
        if asks and "source" not in args.given:
            question = "  Consolidate them? Their turns will be sent to the model."
            wanted = await _agrees(question, default=wanted)
        elif named and not wanted:
            output.say("  Found, but not chosen.", "dim")
        if wanted:
            chosen[location] = memory
    if chosen:
        return chosen
    if not found_homes():
        raise SourceNotFound(
            "no home of DSH, Claude Code or Codex was found. Name one with --source"
        )
    if asks or args.yes:
        raise _NothingWritten("No source was chosen.")
    raise UsageError("there is no terminal to ask on: choose with --source, or all with --yes")


async def _look_at(location: Location, args: argparse.Namespace) -> tuple[int, str | None]:
    async with open_source(location, quiet_for=args.quiet_for, limits=limits_from(args)) as source:
        memory = location.place if isinstance(source.memory, tuple) else source.memory
        return len(await source.sessions.list_snapshots()), memory


async def _try_memory(memory: str, args: argparse.Namespace) -> None:
    """Makes a missing database: the agents will read it before anything is consolidated."""
    async with open_memory(
        (),
        memory=memory,
        create=True,
        workspace_by=args.workspace_by,
        direct_url=args.direct_url,
        limits=limits_from(args),
    ) as (store, _):
        await store.read(await store.resolve(str(args.config.parent)))


async def _choose_model(args: argparse.Namespace, asks: bool) -> None:
    """Leaves the choice in `args`."""
    ask_now = asks and not {"base_url", "model"} <= args.given
    while True:
        if ask_now:
            output.note("Memory is written by a model behind any OpenAI-compatible endpoint.")
            hint = " (such as http://localhost:11434/v1; empty to choose later)"
            question = "Base URL" if args.base_url else f"Base URL{hint}"
            args.base_url = await _answer(question, args.base_url)
            args.model = args.base_url and await _answer("Model name", args.model)
        if (fault := await _fault_of_the_model(args, asks)) is None:
            return
        if not asks:
            raise _NothingWritten(f"{fault} --no-check saves the settings untried.")
        output.note(fault)
        if not await _agrees("Try again? If not, nothing is written.", default=True):
            raise _NothingWritten("--no-check saves the settings untried.")
        ask_now = True


async def _fault_of_the_model(args: argparse.Namespace, asks: bool) -> str | None:
    try:
        _refuse_keys(args)
        trial = await try_endpoint(args, send=args.check)
    except UsageError as error:
        if not asks:
            raise
        return f"That will not do: {error}."
    if trial is None:
        return None
    if trial.cause is None:
        output.say(f"The model {args.model} answers.", "green")
        return None
    why, remedy = CAUSES[trial.cause]
    fault = f"{why} {remedy} ({trial.cause}: {trial.detail})"
    if trial.cause not in _PASSING_CAUSES:
        return fault
    output.note(f"Warning: {fault}")
    return None


def _refuse_keys(args: argparse.Namespace) -> None:
    query = (args.base_url or "").partition("?")[2]
    for name, text in ("base URL", query), ("extra body", args.extra_body or ""):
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
        if isinstance(value, list):
            value = list(dict.fromkeys(value))
        elif isinstance(value, timedelta):
            days, rest = divmod(int(value.total_seconds()), 86400)
            value = f"{int(value.total_seconds())}s" if rest else f"{days}d"
        key = name.replace("_", "-")
        for spelling in {f"no-{key}"} & document.keys():
            del document[spelling]
        document[key] = value
    try:
        data = tomlkit.dumps(document).encode()
    except UnicodeEncodeError:
        raise _NothingWritten("A path or a name is not UTF-8, which TOML requires.") from None
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path.resolve(), data)  # For the owner alone: a URL may hold a password.
