"""Settings: each long flag can also come from a `COLDSNAP_*` variable, or from config.toml.

A command only declares its flags. A setting goes through the flag's own argparse action, so it is
read and checked exactly as the flag would be.
"""

import argparse
import json
import os
import re
import tomllib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any, NamedTuple

from coldsnap.cli.options import UsageError, directory
from coldsnap.ports import SourceNotFound
from coldsnap.ports._internal.paths import absolute
from coldsnap.sources import anchored, as_url, locate
from coldsnap.system.files import xdg_folder

# These consent to something, or choose what a command acts on. Left in a file, they would decide
# a later run whose user has forgotten them. The same holds for flags that exclude one another.
_NEVER_SETTINGS = frozenset(
    {"all", "allow-empty", "cwd", "force", "global", "name", "query", "record", "redo"}
    | {"session", "yes"}
)
# Only a shortcut: to judge any other key that it lacks, a command must load all the others.
USUAL_KEYS = frozenset(
    {"archived", "base-url", "concurrency", "daily-tokens", "exclude", "extra-body", "idle"}
    | {"interval", "into", "limit", "max-memory-bytes", "max-request-bytes", "model", "port"}
    | {"since", "timeout"}
)
# What is kept from the model stays so, when a flag names one more.
_ADDED_UP = frozenset({"exclude"})
_PLACES = frozenset({"exclude", "memory", "source"})
_BOOLEANS = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(
    ("0", "false", "no", "off"), False
)


class _Flag(NamedTuple):
    key: str
    action: argparse.Action
    parser: argparse.ArgumentParser

    @property
    def variable(self) -> str:
        return f"COLDSNAP_{self.key.upper().replace('-', '_')}"

    @property
    def marked(self) -> bool:
        return hasattr(self.action, "per_run")

    @property
    def is_setting(self) -> bool:
        groups = self.parser._mutually_exclusive_groups
        exclusive = any(self.action in group._group_actions for group in groups)
        return not (self.marked or exclusive or self.key in _NEVER_SETTINGS)


def per_run(action: argparse.Action) -> argparse.Action:
    """Mark a flag that no setting reaches, though its namesake in another command may be one."""
    vars(action)["per_run"] = True
    return action


def add_config_option(root: argparse.ArgumentParser) -> None:
    for chain in _chains(root):
        if "--config" not in chain[-1]._option_string_actions:  # An alias is the same parser.
            help = "read settings here (default: $XDG_CONFIG_HOME/coldsnap/config.toml)"
            per_run(chain[-1].add_argument("--config", type=directory, metavar="FILE", help=help))


def read_text(path: Path) -> str:
    """Empty if there is no file."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except (FileNotFoundError, NotADirectoryError):
        if path.is_symlink():
            raise UsageError(f"{path} is a link to a file that does not exist") from None
        return ""
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}") from None


def parse(
    parser: argparse.ArgumentParser,
    arguments: Sequence[str],
    others: Callable[[], Iterable[argparse.ArgumentParser]],
    *,
    creates_file: bool = False,
) -> argparse.Namespace:
    """Flag, else variable, else file, else default.

    `args.given` names the dests that flags have set, and `args.from_variables` those of variables.
    `others` builds every command's parser, to tell their keys from unknown ones.
    """
    args = parser.parse_args(arguments)  # First, so that --help works whatever the file holds.
    given, flags = _given(parser, arguments)
    named = given.get("config") or os.environ.get("COLDSNAP_CONFIG", "").strip()
    path = Path(absolute(named or f"{xdg_folder('XDG_CONFIG_HOME', '~/.config')}/config.toml"))
    if named and not creates_file and not path.exists():
        raise UsageError(f"there is no configuration file at {path}")
    stored = _read(path)
    _check_keys(path, stored, flags, others)

    settings = argparse.Namespace(**given)
    _apply_variables(_undecided(flags, settings), settings)
    from_variables = frozenset(vars(settings).keys() - given.keys())
    _apply_file(_undecided(flags, settings), settings, path, stored)
    origins = {"config": path, "given": frozenset(given), "from_variables": from_variables}
    return argparse.Namespace(**vars(args) | vars(settings) | origins)


def faults_of(path: Path, parsers: Iterable[argparse.ArgumentParser]) -> list[str]:
    """What these commands would refuse in the file. A command reads only its own keys' values."""
    stored, faults = _read(path), []
    for flag in _all_flags(parsers):
        try:
            _apply_file([flag], argparse.Namespace(), path, stored)
        except UsageError as error:
            faults.append(str(error))
    return list(dict.fromkeys(faults))


def _undecided(flags: Iterable[_Flag], settings: argparse.Namespace) -> list[_Flag]:
    decided = vars(settings).keys() - _ADDED_UP
    return [flag for flag in flags if not flag.marked and flag.action.dest not in decided]


def _apply_variables(flags: Iterable[_Flag], settings: argparse.Namespace) -> None:
    for flag in flags:
        if text := os.environ.get(flag.variable, "").strip():
            if not flag.is_setting:
                raise _only_a_flag(flag.key, flag.variable)
            _apply(flag, _from_variable(flag, text), settings, flag.variable, None)


def _apply_file(
    flags: Iterable[_Flag], settings: argparse.Namespace, path: Path, stored: Mapping[str, Any]
) -> None:
    for flag in flags:
        if flag.key in stored and flag.is_setting:
            _apply(flag, stored[flag.key], settings, f"`{flag.key}` in {path}", path.parent)


def _given(
    root: argparse.ArgumentParser, arguments: Sequence[str]
) -> tuple[dict[str, Any], list[_Flag]]:
    """What the arguments themselves say, and the flags of the chosen subcommand and its parents."""
    dests = set()
    for chain in _chains(root):
        flags = {flag.key: flag for parser in chain for flag in _flags(parser)}
        chain[-1].set_defaults(_flags=list(flags.values()))
        for action in chain[-1]._actions:
            if action.option_strings:
                action.default = argparse.SUPPRESS
                chain[-1]._defaults.pop(action.dest, None)
                dests.add(action.dest)
    parsed = vars(root.parse_args(arguments))
    return {dest: parsed[dest] for dest in dests & parsed.keys()}, parsed["_flags"]


def _chains(*chain: argparse.ArgumentParser) -> Iterator[Sequence[argparse.ArgumentParser]]:
    """Each way from a command down to one of its subcommands, or to itself."""
    yield chain
    for action in chain[-1]._actions:
        if isinstance(action, argparse._SubParsersAction):
            for child in action.choices.values():
                yield from _chains(*chain, child)


def _flags(parser: argparse.ArgumentParser) -> Iterator[_Flag]:
    for action in parser._actions:
        for name in action.option_strings:
            if name.startswith("--") and name != "--help":
                yield _Flag(name[2:], action, parser)


def _all_flags(parsers: Iterable[argparse.ArgumentParser]) -> Iterator[_Flag]:
    for parser in parsers:
        for chain in _chains(parser):
            yield from _flags(chain[-1])


def setting_keys(parsers: Iterable[argparse.ArgumentParser]) -> dict[str, bool]:
    """Each long flag of these commands, and whether any of them takes it as a setting."""
    keys: dict[str, bool] = {}
    for flag in _all_flags(parsers):
        keys[flag.key] = keys.get(flag.key, False) or flag.is_setting
    return keys


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f'{path} is not valid TOML: {error}. Text goes in straight quotes: idle = "30m"'
        ) from None


def _check_keys(
    path: Path,
    stored: Mapping[str, Any],
    flags: Collection[_Flag],
    others: Callable[[], Iterable[argparse.ArgumentParser]],
) -> None:
    own = {flag.key for flag in flags if flag.is_setting}
    if not (unusual := [key for key in stored if key not in own and key not in USUAL_KEYS]):
        return
    from difflib import get_close_matches

    keys = setting_keys(others())
    for key in unusual:
        spelled = key.lower().replace("_", "-").lstrip("-")
        if spelled.replace("-", "").endswith("apikey"):
            raise UsageError(
                f"`{key}` in {path}: the file holds no API key. Remove it, and set COLDSNAP_API_KEY"
            )
        if key not in keys:
            close = get_close_matches(spelled, [each for each in keys if keys[each]], 1, 0.7)
            if isinstance(stored[key], dict):
                hint = "Keys go at the top of the file, under no [heading]"
            else:
                hint = f"Did you mean `{close[0]}`?" if close else "The keys are the long flags"
            raise UsageError(f"unknown key `{key}` in {path}. {hint}")
        if not keys[key]:
            raise _only_a_flag(key, f"`{key}` in {path}")


def _only_a_flag(key: str, origin: str) -> UsageError:
    return UsageError(f"remove {origin}: --{key} is only taken from the command line, run by run")


def _from_variable(flag: _Flag, text: str) -> object:
    if flag.action.nargs == 0:
        return _BOOLEANS.get(text.lower(), text)
    if _repeats(flag.action) and text.startswith("["):  # No separator is safe in paths and URLs.
        try:
            return tomllib.loads(f"value = {text}")["value"]
        except (ValueError, RecursionError):
            raise UsageError(f'{flag.variable} must be one value, or ["a", "b"]') from None
    return text


def _repeats(action: argparse.Action) -> bool:
    return isinstance(action, argparse._AppendAction)


def _apply(
    flag: _Flag, value: object, settings: argparse.Namespace, origin: str, folder: Path | None
) -> None:
    action, name = flag.action, f"--{flag.key}"
    if action.nargs == 0:
        if not isinstance(value, bool):
            raise UsageError(f"{origin} must be true or false")
        if isinstance(action, argparse.BooleanOptionalAction):
            setattr(settings, action.dest, value != flag.key.startswith("no-"))
        elif value:
            action(flag.parser, settings, [], name)
        else:
            setattr(settings, action.dest, not action.const)
        return
    for each in value if isinstance(value, list) and _repeats(action) else [value]:
        text = _as_text(each, origin)
        try:
            if folder and text and flag.key in _PLACES:
                text = _from_folder(flag.key, text, folder)
            converted = flag.parser._get_values(action, [text])
        except SourceNotFound as error:
            raise UsageError(f"{origin}: {error}") from None
        except argparse.ArgumentError as error:
            why = "a URL is not understood here" if as_url(text) else error.message
            raise UsageError(f"{origin}: {why}") from None
        action(flag.parser, settings, converted, name)
    if value == [] and not hasattr(settings, action.dest):
        setattr(settings, action.dest, [])


def _as_text(value: object, origin: str) -> str:
    """As it would be typed after the flag."""
    if isinstance(value, list):
        raise UsageError(f"{origin} takes one value, not a list")
    if isinstance(value, bool):
        raise UsageError(f"{origin} takes a value, not true or false")
    if isinstance(value, dict):
        if origin.startswith("`extra-body`"):
            return json.dumps(value, default=str)
        raise UsageError(f"{origin} takes a value. Keys go at the top, under no [heading]")
    if "\0" in (text := value.isoformat() if isinstance(value, date) else str(value)):
        raise UsageError(f"{origin} holds a NUL character")
    return text


def _from_folder(key: str, text: str, folder: Path) -> str:
    """A place in the file must not depend on where a command happens to run."""
    if re.match(r"(?:[\w-]+:/*)?\$", text):  # Else it would be a folder called `$HOME`.
        raise SourceNotFound("variables are not expanded here. Write the path, or start it with ~/")
    return str(locate(text, str(folder))) if key == "source" else anchored(text, str(folder))
