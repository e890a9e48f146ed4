"""`coldsnap connect` and `disconnect`, and what `doctor` says of the connections."""

import os
import sys
from collections.abc import Sequence
from datetime import datetime
from difflib import unified_diff
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from coldsnap.adapters.homes.connector import Commands
from coldsnap.adapters.homes.settings import Edit, SettingsError, SettingsFiles
from coldsnap.cli import config, output
from coldsnap.cli.config import UsageError, argument, flag
from coldsnap.cli.model import ROUTE, keep_one_route
from coldsnap.cli.options import DAILY_TOKENS, HistoryOptions, ModelOptions, SourceOptions
from coldsnap.connections import Connected, Connections, connector_of
from coldsnap.evidence.redaction import redact
from coldsnap.ports import Problem, SourceNotFound
from coldsnap.runtime.clock import now
from coldsnap.sources import (
    KINDS,
    Location,
    anchored,
    default_home,
    found_homes,
    locate_all,
    open_source,
    shared_memory,
)
from coldsnap.system.processes import python_module

_LONGEST_LINE, _LONGEST_NEW_FILE = 600, 40


class ConnectOptions(HistoryOptions, ModelOptions, SourceOptions):
    kinds: tuple[str, ...] = argument("[KIND]...", required=False)
    yes: bool = flag("--yes", "-y", help="make the changes without asking")


class DisconnectOptions(config.Options):
    kinds: tuple[str, ...] = argument("[KIND]...", required=False)
    yes: bool = flag("--yes", "-y", help="make the changes without asking")
    config: str | None = flag(metavar="FILE", help="only the connections that use this file")


async def connect(options: ConnectOptions) -> int:
    """Without a KIND, it takes the configured sources.

    Settings that flags or variables give are saved, because the agents will not have them.
    """
    sources = locate_all(options.source)
    if not sources and default_home("dsh") in found_homes():
        sources = [default_home("dsh")]
    refuse_keys(options)
    keep_one_route(options)
    settings = config.to_save(options)
    if settings.keys() & {"via", "base_url"}:  # What was saved for the other route goes.
        settings |= {name: None for name in ROUTE if not getattr(options, name)}
    # Spelled out, because an agent may have other variables, and a new source must not move it.
    settings["memory"] = anchored(options.memory or await _memory_of(sources, options))
    for kind in _checked(options.kinds):
        if all(each.kind != kind for each in sources):
            sources.append(default_home(kind))
    settings["source"] = [*map(str, sources)]
    homes = [each for each in agents_among(sources) if each.kind in (options.kinds or KINDS)]
    if not homes:
        raise UsageError("no agent is among the sources: run `coldsnap init`, or name a KIND")
    files = SettingsFiles()
    files.write(options.config, config.with_settings(files.read(options.config), settings))
    done = await connect_homes(homes, options.config, yes=options.yes, also=files.edits())
    return output.DONE if done else output.FAILED


def are_connected(homes: Sequence[Location], file: Path) -> bool:
    connected = Connections.of(file).connected()
    return connected is not None and all(home in connected.homes for home in homes)


async def connect_homes(
    homes: Sequence[Location], file: Path, *, yes: bool, also: Sequence[Edit] = ()
) -> bool:
    """False if the person says no."""
    for home in homes:
        if not os.path.isdir(home.place):  # noqa: ASYNC240
            raise SourceNotFound(f"there is no {KINDS[home.kind].title} home at {home.place}")
    connections = Connections.of(file)
    connected = connections.connected() or Connected(str(file))

    def plan() -> SettingsFiles:
        files = SettingsFiles(connected.made)
        for home in homes:
            _install(files, home, file)
        return files

    titles = ", ".join(dict.fromkeys(KINDS[home.kind].title for home in homes))
    is_new = any(home.kind not in connected.since for home in homes)
    if not (edits := [*also, *plan().edits()]) and not is_new:
        output.say(f"{titles}: connected already.")
    else:
        _show(edits)
        output.say(
            f"{titles} will be given each project's memory. When a Session ends, what was said in "
            f"it from now on is sent to your model, within `daily-tokens` ({DAILY_TOKENS:,} "
            "unless you set it)."
        )
        if not await _agrees(yes):
            return False
        files = plan()  # Again, because a running agent rewrites its files.
        connected.since = {home.kind: now() for home in homes} | connected.since
        connected.made = sorted(files.made)
        connected.homes = sorted({*connected.homes, *homes})
        connections.save_connected(connected)
        for edit in *also, *files.edits():
            edit.apply()
        output.say(f"Connected {titles}. `coldsnap disconnect` takes that back.", "green")
        for advice in dict.fromkeys(connector_of(home.kind).advice for home in homes):
            if advice:
                output.say(advice)
        if find_spec("mcp") is None:
            output.say("For search over MCP, install the `mcp` extra and connect again.")
    for home in homes:
        if obstacle := connector_of(home.kind).obstacle(SettingsFiles(), Path(home.place)):
            output.say(f"{KINDS[home.kind].title}: {' '.join(obstacle)}", "yellow")
    return True


async def disconnect(options: DisconnectOptions) -> int:
    """Without a KIND, it takes every agent. It works whatever the configuration holds."""
    kinds = _checked(options.kinds) or [kind for kind in KINDS if KINDS[kind].connector]
    every = (
        [Connections.of(Path(anchored(options.config)))] if options.config else Connections.all()
    )
    known = {each: connected for each in every if (connected := each.connected())}
    homes = {Location(*home) for connected in known.values() for home in connected.homes}
    if not options.config:
        homes.update(found_homes())

    def plan() -> SettingsFiles:
        files = SettingsFiles(made for connected in known.values() for made in connected.made)
        for home in sorted(homes):
            connector, place = connector_of(home.kind), Path(home.place)
            if home.kind in kinds and (
                any(home in each.homes for each in known.values())
                or connector.installed(files, place)
            ):
                connector.remove(files, place)
        return files

    _show(edits := plan().edits())
    if edits and not await _agrees(options.yes):
        return output.FAILED
    for edit in (files := plan()).edits():
        edit.apply()
    for connections, connected in known.items():
        connected.since = {kind: at for kind, at in connected.since.items() if kind not in kinds}
        connected.homes = [home for home in connected.homes if home[0] not in kinds]
        connected.made = sorted(files.made.intersection(connected.made))
        connections.save_connected(connected)
    output.say("Disconnected. The memory stays." if edits else "Nothing is connected.")
    return output.DONE


def refuse_keys(options: ModelOptions) -> None:
    query = (options.base_url or "").partition("?")[2]
    for name, text in ("base URL", query), ("extra body", options.extra_body or ""):
        if redact(text) != text:
            raise UsageError(f"the {name} holds a key, which no file may: set COLDSNAP_API_KEY")


def agents_among(sources: Sequence[Location]) -> list[Location]:
    return [each for each in sources if KINDS[each.kind].connector]


def _checked(kinds: Sequence[str]) -> Sequence[str]:
    agents = [name for name, kind in KINDS.items() if kind.connector]
    if unknown := [kind for kind in kinds if kind not in agents]:
        raise UsageError(f"{unknown[0]!r} is not one of the agents: {', '.join(agents)}")
    return kinds


async def _memory_of(sources: Sequence[Location], options: SourceOptions) -> str:
    for location in sources:
        if KINDS[location.kind].has_memory:
            async with open_source(location, quiet_for=0, limits=options.limits) as source:
                return source.memory if isinstance(source.memory, str) else location.place
    return shared_memory()


def _install(files: SettingsFiles, home: Location, file: Path) -> None:
    mcp = [*python_module("coldsnap"), "mcp", "--tools-only", "--config", str(file)]
    hook = Connections.of(file).hook_command(home.kind)
    commands = Commands(hook, mcp if find_spec("mcp") else None)
    connector_of(home.kind).install(files, Path(home.place), commands)


def _show(edits: Sequence[Edit]) -> None:
    """Without the lines around a change, which may hold a key."""
    for path, before, after in edits:
        verb = "Create" if before is None else "Delete" if after is None else "Change"
        output.say(f"{verb} {path}", "bold")
        if before is None and after and (count := after.count("\n")) > _LONGEST_NEW_FILE:
            output.say(f"  coldsnap's own file, of {count} lines")
        elif after is not None:
            lines = unified_diff((before or "").splitlines(), after.splitlines(), n=0)
            for line in list(lines)[2:]:
                text = redact(line).expandtabs(4)
                if len(text) > _LONGEST_LINE:
                    text = f"{text[: _LONGEST_LINE // 2]} ... {text[-_LONGEST_LINE // 2 :]}"
                if not line.startswith("@@"):
                    output.say(f"  {text}", "green" if line.startswith("+") else "red")
        output.say()


async def _agrees(yes: bool) -> bool:
    if not (yes or (sys.stdin and sys.stdin.isatty())):
        raise UsageError("there is no terminal to ask on: pass --yes to make these changes")
    if yes or await output.confirm("Make these changes?"):
        return True
    output.note("No agent's settings were changed.")
    return False


class AgentStatus(NamedTuple):
    """Times are in epoch milliseconds."""

    home: Location
    connected: bool
    given_at: int | None
    learned_at: int | None
    problem: Problem | None

    def __str__(self) -> str:
        if not self.connected:
            return f"no. `coldsnap connect {self.home.kind}` has it get memory, and learn."
        given, learned = (
            "never" if time is None else f"{datetime.fromtimestamp(time / 1000):%Y-%m-%d %H:%M}"
            for time in (self.given_at, self.learned_at)
        )
        works = "but not working" if self.problem else "and its hook can run"
        return f"yes, {works}. Memory last given: {given}. Last learned: {learned}."


def examine(sources: Sequence[Location], file: Path) -> tuple[list[AgentStatus], list[Problem]]:
    """Each agent's connection, and the faults of the background runs."""
    connections = Connections.of(file)
    connected, runs, statuses = connections.connected(), connections.runs(), []
    for home in agents_among(sources):
        is_known = bool(connected and home.kind in connected.since)
        command, fault = None, None
        try:
            command = connector_of(home.kind).installed(SettingsFiles(), Path(home.place))
            fault = _fault_of(home, file, command, is_known)
        except SettingsError as error:
            fault = f"{error}.", "Mend that file."
        title = f"{KINDS[home.kind].title}, {home.place}"
        problem = fault and Problem(path=title, cause=fault[0], remedy=fault[1])
        times = connections.given_at(home.kind), runs.learned_at.get(home.kind)
        statuses.append(AgentStatus(home, command is not None, *times, problem))
    if not (runs.trouble and connected and connected.since):
        return statuses, []
    remedy = "Mend that. The next start of an agent catches up."
    return statuses, [Problem(path="The last background run", cause=runs.trouble, remedy=remedy)]


def _fault_of(
    home: Location, file: Path, command: Sequence[str] | None, is_known: bool
) -> tuple[str, str] | None:
    again = f"Run `coldsnap connect {home.kind}`."
    if command is None:
        return "It is not connected, so no hook gives it memory or learns from it.", again
    if not os.access(command[0], os.X_OK):
        return f"Its hook's program, {command[0]}, does not exist or cannot be run.", again
    _install(files := SettingsFiles(), home, file)
    if not is_known or files.edits():
        return "Its settings are not those of this installation and configuration.", again
    return connector_of(home.kind).obstacle(files, Path(home.place))
