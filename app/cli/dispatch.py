"""Chooses the command, runs it, and turns each expected fault into one line and a status.

A command is `async def run(options: SomeOptions) -> int`, and a row of `_COMMANDS`. The annotation
gives its flags, and the docstring ends its help. Only the chosen command is imported.
"""

import gc
import inspect
import os
import re
import sys
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import anyio
import click

from coldsnap.cli import config, output
from coldsnap.cli.config import Flag, Options, UsageError
from coldsnap.cli.options import Refused, SourceOptions, directory
from coldsnap.cli.sessions import AmbiguousPrefix
from coldsnap.ports import BackendError, ColdsnapError, SessionRefused
from coldsnap.sources import as_url
from coldsnap.system.terminal import prepare_streams

_COMMANDS = {
    "init": ("init:run", "Choose the agents and the model, and offer to connect them."),
    "connect": ("connect:connect", "Have agents get the memory, and learn when a Session ends."),
    "disconnect": ("connect:disconnect", "Take those changes to the agents' settings back."),
    "list": ("listing:run", "Show which Sessions are safe to consolidate, and why others are not."),
    "prepare": ("prepare:run", "Freeze one Session; print a summary, its events or its evidence."),
    "consolidate": ("consolidate:run", "Distil Sessions into memory with a model."),
    "watch": ("watch:run", "Keep consolidating each Session once it is idle."),
    "undo": ("memory_changes:undo", "Take one review's changes back."),
    "memory": ("memory:show", "Print, search, change or erase a Workspace's memory."),
    "memory search": ("memory:search", "Find records, best match first."),
    "memory show": ("memory:show_record", "Print a record, its origin and its earlier versions."),
    "memory log": ("memory:log", "List every change, newest first."),
    "memory workspaces": ("memory:workspaces", "List the store's Workspaces."),
    "memory add": ("memory_changes:add", "Remember something."),
    "memory edit": ("memory_changes:edit", "Change a record, by options or in your editor."),
    "memory remove": ("memory_changes:remove", "Delete a record, in a way that `undo` takes back."),
    "memory rename": ("memory_changes:rename", "Give a record another name."),
    "memory pin": ("memory_changes:pin", "Always give this record to agents."),
    "memory unpin": ("memory_changes:unpin", "Take a pin away."),
    "memory promote": ("memory_changes:promote", "Move a record to global memory."),
    "memory tidy": ("memory_tidy:run", "Have a model merge repeats and settle contradictions."),
    "memory accept": ("memory_changes:accept", "Make the changes that a review held back."),
    "memory forget": ("memory_changes:forget", "Erase for good, from the history too."),
    "memory move": ("memory_changes:move", "Move or merge a Workspace's memory, with its history."),
    "history": ("history:search", "Search this Workspace's past conversations, with no model."),
    "turns": ("history:turns", "Show the turns around a passage that `history` found."),
    "mcp": ("memory:serve_mcp", "Give an agent the memory of this directory, as an MCP server."),
    "serve": ("serve:run", "Show the Sessions page on this machine."),
    "doctor": ("doctor:run", "Check the agents, the memory and the model, and say what to mend."),
    "demo": ("demo:run", "List and freeze on a built-in, running Host, or show its page."),
}
_INTERRUPTED = 130


class Invocation(NamedTuple):
    run: Callable[[Any], Awaitable[int]]
    options: Options


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    if sys.stdout is None:
        print("coldsnap: stdout is closed", file=sys.stderr)
        return output.FAILED
    prepare_streams()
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
        run, options = parse(arguments)
        as_json = getattr(options, "json", as_json)
        gc.freeze()  # The modules are here to stay; walking them costs a tenth of a short run.
        status = anyio.run(run, options)
    except UsageError as error:
        return _report(_without_urls(error, arguments), as_json, output.WRONG_USAGE)
    except Refused as refused:
        return _refuse(refused.error, as_json)
    except (SessionRefused, AmbiguousPrefix) as error:
        return _refuse(error, as_json)
    except ColdsnapError as error:
        return _report(error, as_json, output.FAILED)
    except BrokenPipeError:
        raise
    except OSError as error:
        return _report(BackendError(str(error)), as_json, output.FAILED)
    return status


def _without_urls(error: UsageError, arguments: list[str]) -> UsageError:
    """click quotes what it does not understand, and a URL may hold a password."""
    message = str(error)
    for argument in filter(as_url, arguments):
        value = re.sub(r"^--[\w-]+=(?=.)", "", argument)
        message = message.replace(repr(value)[1:-1], "<URL>").replace(value, "<URL>")
    return UsageError(message)


def _refuse(error: ColdsnapError, as_json: bool) -> int:
    return _report(error, as_json, output.REFUSED, label=f"refused ({error.code}): ")


def _report(error: ColdsnapError, as_json: bool, status: int, label: str = "") -> int:
    message = ". ".join([str(error), *getattr(error, "__notes__", ())])
    output.note(f"coldsnap: {label}{message}")
    if as_json:
        output.print_json({"error": {"code": error.code, "message": message}})
    return status


def parse(arguments: Sequence[str]) -> Invocation:
    """Raises UsageError, or SystemExit once the help or the version is printed."""
    root = _Subcommands(
        "",
        help="List the agent Sessions that are safe to consolidate, and freeze one.",
        epilog="A long flag can also be set by a variable (COLDSNAP_BASE_URL for --base-url), or "
        "in $XDG_CONFIG_HOME/coldsnap/config.toml. "
        "Exit status: 0 done, 1 failed, 2 wrong usage, 3 refused.",
        no_args_is_help=False,
        context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
    )
    click.version_option(package_name="coldsnap", message="coldsnap %(version)s")(root)
    try:
        # Not `root.main`, which has its own ways with Ctrl-C, a closed pipe and the exit.
        with root.make_context("coldsnap", list(arguments)) as ctx:
            invocation: Invocation = root.invoke(ctx)
    except click.exceptions.Exit as done:
        raise SystemExit(done.exit_code) from None
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "coldsnap"
        message = error.format_message().removesuffix(".")
        raise UsageError(f"{message} (see `{command} --help`)") from None
    return invocation


def import_commands() -> None:
    """Their options are declared as they are imported."""
    for name in _COMMANDS:
        _function_of(name)


def _function_of(name: str) -> Callable[[Any], Awaitable[int]]:
    module, function = _COMMANDS[name][0].split(":")
    run: Callable[[Any], Awaitable[int]] = getattr(
        import_module(f"coldsnap.cli.{module}"), function
    )
    return run


def _children_of(parent: str | None) -> list[str]:
    return [name.rpartition(" ")[2] for name in _COMMANDS if name.rpartition(" ")[0] == parent]


class _Subcommands(click.Group):
    """The rows of `_COMMANDS` below this name."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return _children_of(self.name)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in (names := self.list_commands(ctx)):
            ctx.fail(f"{cmd_name!r} is not one of the commands: {', '.join(names)}")
        name = f"{self.name} {cmd_name}".lstrip()
        return _CommandWithSubcommands(name) if _children_of(name) else _Command(name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        names = self.list_commands(ctx)
        with formatter.section("Commands"):
            formatter.write_dl([(n, _COMMANDS[f"{self.name} {n}".lstrip()][1]) for n in names])


class _Command(click.Command):
    """Gives an `Invocation`, which `main` runs."""

    def __init__(self, name: str) -> None:
        self._run = _function_of(name)
        self._options: type[Options] = inspect.get_annotations(self._run)["options"]
        params = list(self._options.parameters.values())
        if issubclass(self._options, SourceOptions):
            # First, because click looks up the options that were not given in this order.
            # Not eager, so that --help works whatever the file holds.
            help = "read settings here  [default: $XDG_CONFIG_HOME/coldsnap/config.toml]"
            file = click.Option(
                ["--config"], type=directory, metavar="FILE", help=help, callback=self._load
            )
            params.insert(0, file)
        super().__init__(name, params=params, help=_COMMANDS[name][1], epilog=self._run.__doc__)
        self.no_args_is_help, self.subcommand_metavar = False, "[COMMAND]"  # Where it is a group.

    def _load(self, ctx: click.Context, _: click.Parameter, named: str | None) -> Path:
        must_exist = self.name not in ("init", "connect")
        return config.load(ctx, named, must_exist=must_exist, import_commands=import_commands)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """click alone takes any word after a flag for its value, and `- use tabs` for a flag."""
        ctx.meta["arguments"] = tuple(args)
        flags = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        takes_value = {n: not f.is_flag for f in flags for n in f.opts + f.secondary_opts}
        end = args.index("--") if "--" in args else len(args)
        options, operands = [], []
        for before, word in pairwise(["", *args[:end]]):
            is_flag = word.partition("=")[0] in takes_value
            if is_flag or takes_value.get(before) or re.fullmatch(r"-\S+", word):
                options.append(word)
            else:
                operands.append(word)
        for word, after in pairwise([*options, "--"]):
            # As in `--exclude $UNSET --dry-run`.
            if takes_value.get(word) and after.partition("=")[0] in (*takes_value, "--"):
                ctx.fail(f"Option {word!r} requires an argument.")
        return super().parse_args(ctx, [*options, "--", *operands, *args[end + 1 :]])

    def invoke(self, ctx: click.Context) -> Invocation:
        return Invocation(self._run, self._options(ctx))

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections = defaultdict(list)
        for each in self.get_params(ctx):
            if isinstance(each, click.Option) and (row := each.get_help_record(ctx)):
                sections[getattr(each, "heading", Flag.heading)].append(row)
        for heading, rows in sections.items():
            with formatter.section(heading):
                formatter.write_dl(rows)


class _CommandWithSubcommands(_Command, _Subcommands):
    """Runs by itself if no subcommand is named. If one is, the flags before it are its own."""

    def make_context(
        self,
        info_name: str | None,
        args: list[str],
        parent: click.Context | None = None,
        **extra: Any,
    ) -> click.Context:
        ctx = click.Context(self, parent, info_name)
        _, rest, _ = self.make_parser(ctx).parse_args(list(args))
        if not rest:
            return super().make_context(info_name, args, parent, **extra)
        arguments = args[: -len(rest)] + rest[1:]
        return self.get_command(ctx, rest[0]).make_context(
            f"{info_name} {rest[0]}", arguments, parent, **extra
        )

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        self.format_commands(ctx, formatter)
        super().format_options(ctx, formatter)
