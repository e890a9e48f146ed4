"""`coldsnap init`"""

import os
import random
import sys
import tomllib
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from coldsnap.cli import config, output, review_output
from coldsnap.cli.config import UsageError, flag
from coldsnap.cli.connect import agents_among, are_connected, connect_homes, refuse_keys
from coldsnap.cli.dispatch import parse
from coldsnap.cli.model import ROUTE, agents_on_path, keep_one_route, reviewer_from, try_endpoint
from coldsnap.cli.options import (
    ConsolidateOptions,
    HistoryOptions,
    ModelOptions,
    SourceOptions,
    connect_from,
    workspace_by_setting,
)
from coldsnap.cli.sessions import note_absent_exclusions, skip_from
from coldsnap.ports import BackendError, CatalogRow, ColdsnapError, SourceNotFound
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
from coldsnap.system.processes import command_line
from coldsnap.wiring import WorkspaceBy, open_memory

# The endpoint was found and took the key, so the settings themselves may well be right.
_PASSING_CAUSES = ("rate-limited", "usage-limit", "no-usable-reply", "request-refused")
_SESSIONS_SAMPLED = 40


class _NothingWritten(ColdsnapError):
    code = "not-configured"

    def __init__(self, why: str) -> None:
        super().__init__(f"{why} Nothing was written.")


class InitOptions(HistoryOptions, ModelOptions, SourceOptions):
    yes: bool = flag(
        "--yes", "-y", help="ask nothing; without --source, choose every home that is found"
    )
    connect: bool = flag(help="connect the chosen agents without asking")
    no_check: bool = flag(help="do not try the model")
    workspace_by: WorkspaceBy = workspace_by_setting("git")


async def run(options: InitOptions) -> int:
    """What a flag or a variable sets is saved. Other keys of the file are kept."""
    asks = not options.yes and bool(sys.stdin and sys.stdin.isatty())
    memories, driven = await _choose_sources(options, asks)
    automated = await _choose_automated(options, driven, asks)
    await _choose_model(options, asks)
    learn_from = await _choose_evidence(options, asks)

    settings = config.to_save(options)
    settings |= {"source": [str(each) for each in memories], "workspace_by": options.workspace_by}
    if automated is not None:
        settings["automated"] = automated
    if learn_from:
        settings["learn_from"] = learn_from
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
    output.say(f"Wrote {options.config}.", "green")
    output.say(f"Memory is kept in {'the database' if as_url(memory) else settings['memory']}.")
    await _offer_history(options)
    homes, connects = agents_among(list(memories)), options.connect or asks
    if homes and (connects or not are_connected(homes, options.config)):
        output.say()
        if not (connects and await connect_homes(homes, options.config, yes=options.connect)):
            output.say(f"To give the agents their memory: {_command(options, 'connect')}")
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
        *others, last = (kind.title for kind in KINDS.values() if kind.default_home)
        agents = f"{', '.join(others)} or {last}"
        raise SourceNotFound(f"no home of {agents} was found. Name one with --source")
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


async def _choose_evidence(options: InitOptions, asks: bool) -> str | None:
    """None if nobody was asked. A former choice is the default, and else `work`."""
    if "learn_from" in options.given | options.from_variables or not (options.via or options.model):
        return None
    chosen = "learn-from" in tomllib.loads(config.read_text(options.config))
    if not asks and chosen:
        return None
    output.say(
        "Memory can also learn from the agents' work, such as a test command that was hard to find."
        " The model is then sent the commands that ran, their errors, edited paths, plans and the"
        " agents' notes, all redacted; never a file's content or a successful command's output."
    )
    if not asks:
        output.say("  Only the conversation is sent. --learn-from work adds that.", "dim")
        return None
    default = options.learn_from == "work" or not chosen
    return "work" if await _agrees("  Learn from the work too?", default=default) else "words"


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
        refuse_keys(options)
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
    """A link into someone's dotfiles stays."""
    try:
        data = config.with_settings(config.read_text(path), settings).encode()
    except UnicodeEncodeError:
        raise _NothingWritten("A path or a name is not UTF-8, which TOML requires.") from None
    path.parent.mkdir(parents=True, exist_ok=True)
    replace_file(path.resolve(), data)  # For the owner alone: a URL may hold a password.


async def _offer_history(options: InitOptions) -> None:
    if not (options.via or options.model):
        output.say("Nothing is learned until you choose a model: run `coldsnap init` again.")
    elif options.base_url and os.environ.get("COLDSNAP_API_KEY"):
        output.say("No file holds the key: set COLDSNAP_API_KEY where you start your agents.")
    output.say()
    output.say("Connected agents learn from now on. To learn from earlier Sessions too:")
    output.say(f"  {_command(options, 'consolidate', '--all', '--dry-run')}  # the details", "cyan")
    output.say(f"  {_command(options, 'consolidate', '--all')}", "cyan")
    try:
        output.say(await _cost_of_history(options.config) or "So far there is nothing to send.")
    except ColdsnapError as error:
        output.note(f"What that would cost is not known: {error}")
    if options.archived and not (options.since or options.exclude):
        output.say(
            "That is all history. For less, add --since 30d, --no-archived or --exclude DIR."
        )


async def _cost_of_history(file: Path) -> str:
    """By the saved settings. It reads only a sample, so that a long history does not hold it up."""
    options = parse(["consolidate", "--all", "--dry-run", "--config", str(file)]).options
    assert isinstance(options, ConsolidateOptions)
    async with connect_from(options) as connection:
        reviewer, skip = reviewer_from(options, connection, None), skip_from(options, connection)
        review_all = partial(
            reviewer.review_all,
            dry_run=True,
            idle=0,
            since=options.since,
            automated=options.automated,
        )
        listed = await review_all(limit=0, skip=skip)
        due = [each.session_id for each in listed.skipped if each.reason == "limit"]
        sample = set(random.Random(0).sample(due, min(len(due), _SESSIONS_SAMPLED)))

        def unsampled(row: CatalogRow) -> str | None:
            return None if row.session_id in sample else "limit"

        batch = await review_all(skip=unsampled)
    return review_output.estimate_in_words(batch.previews, len(sample), len(due))


def _command(options: InitOptions, *arguments: str) -> str:
    named = ["--config", str(options.config)] if "config" in options.given else []
    return command_line(["coldsnap", *arguments, *named])
