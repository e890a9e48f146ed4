"""Chooses the command, runs it, and turns each expected fault into one line and a status.

A command is a module with `configure(parser)` and `async def run(args) -> int`. Only the chosen
one is imported.
"""

import argparse
import gc
import io
import os
import re
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

import anyio

from coldsnap.cli import config, output
from coldsnap.cli.ids import AmbiguousPrefix
from coldsnap.cli.options import UsageError
from coldsnap.ports import BackendError, ColdsnapError, SessionRefused
from coldsnap.sources import as_url

_COMMANDS = {
    "init": ("init", "choose the agents and the model, and print how to connect them"),
    "list": ("listing", "show which Sessions are safe to consolidate, and why the others are not"),
    "prepare": ("prepare", "freeze one Session; print a summary, its events or its evidence"),
    "consolidate": ("consolidate", "distil Sessions into memory with a model"),
    "watch": ("watch", "keep consolidating each Session once it is idle"),
    "undo": ("undo", "take one review's changes back"),
    "memory": ("memory", "print, search, change or erase a Workspace's memory"),
    "mcp": ("mcp", "give an agent the memory of this directory, as an MCP server"),
    "serve": ("serve", "show the Sessions page on this machine"),
    "doctor": ("doctor", "check the sources, the memory and the model, and say what to mend"),
    "demo": ("demo", "list and freeze on a built-in, running Host, or show its page"),
}
_WITHOUT_SETTINGS = ("demo",)
_INTERRUPTED = 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    if sys.stdout is None:
        print("coldsnap: stdout is closed", file=sys.stderr)
        return output.FAILED
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = _run(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        output.note("coldsnap: interrupted")
        return _INTERRUPTED
    except OSError as error:
        if not isinstance(error, BrokenPipeError):  # `| head` has seen enough: no message.
            output.note(f"coldsnap: {error}")
        # Or the interpreter would try the flush again as it exits, with a traceback.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return output.FAILED
    return status


def _run(arguments: list[str]) -> int:
    as_json = "--json" in arguments
    try:
        args = _parse(arguments)
        as_json = getattr(args, "json", as_json)
        gc.freeze()  # The modules are here to stay; walking them costs a tenth of a short run.
        status: int = anyio.run(args.run, args)
    except UsageError as error:
        return _report(_without_urls(error, arguments), as_json, output.WRONG_USAGE)
    except (SessionRefused, AmbiguousPrefix) as error:
        return _report(error, as_json, output.REFUSED, label=f"refused ({error.code}): ")
    except ColdsnapError as error:
        return _report(error, as_json, output.FAILED)
    except BrokenPipeError:
        raise
    except OSError as error:
        return _report(BackendError(str(error)), as_json, output.FAILED)
    return status


def _without_urls(error: UsageError, arguments: list[str]) -> UsageError:
    """argparse quotes what it does not understand, and a URL may hold a password."""
    message = str(error)
    for argument in filter(as_url, arguments):
        value = re.sub(r"^--[\w-]+=(?=.)", "", argument)
        message = message.replace(repr(value)[1:-1], "<URL>").replace(value, "<URL>")
    return UsageError(message)


def _report(error: ColdsnapError, as_json: bool, status: int, label: str = "") -> int:
    message = ". ".join([str(error), *getattr(error, "__notes__", ())])
    output.note(f"coldsnap: {label}{message}")
    if as_json:
        output.print_json({"error": {"code": error.code, "message": message}})
    return status


def _parse(arguments: list[str]) -> argparse.Namespace:
    if arguments and arguments[0] in _COMMANDS:
        parser = _parser_of(arguments[0])
        if arguments[0] in _WITHOUT_SETTINGS:
            return parser.parse_args(arguments[1:])
        return config.parse(
            parser, arguments[1:], parsers_with_settings, creates_file=arguments[0] == "init"
        )

    parser = _overview()
    if arguments[:1] not in (["-h"], ["--help"], ["--version"]):
        parser.error(f"the first argument must be a command: {', '.join(_COMMANDS)}")
    return parser.parse_args(arguments[:1])  # Prints, and exits.


def _parser_of(name: str) -> _Parser:
    module, summary = _COMMANDS[name]
    command = import_module(f"coldsnap.cli.{module}")
    description = f"{summary[0].upper()}{summary[1:]}."
    parser = _Parser(f"coldsnap {name}", description=description, allow_abbrev=False)
    parser.set_defaults(run=command.run)
    command.configure(parser)
    if name not in _WITHOUT_SETTINGS:
        config.add_config_option(parser)
    return parser


def parsers_with_settings() -> list[argparse.ArgumentParser]:
    return [_parser_of(name) for name in _COMMANDS if name not in _WITHOUT_SETTINGS]


def _overview() -> _Parser:
    from importlib.metadata import version

    parser = _Parser(
        "coldsnap",
        description="List the agent Sessions that are safe to consolidate, and freeze one.",
        epilog="A long flag can also be set by a variable (COLDSNAP_BASE_URL for --base-url), or "
        "in $XDG_CONFIG_HOME/coldsnap/config.toml. "
        "Exit status: 0 done, 1 failed, 2 wrong usage, 3 refused.",
    )
    parser.add_argument("--version", action="version", version=f"coldsnap {version('coldsnap')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, (_, summary) in _COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser
