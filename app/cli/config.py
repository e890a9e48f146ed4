"""How an option is declared, and how a variable or config.toml gives it a value.

An option is one field of an `Options` class:

    idle: float = setting(type=duration, default="30m", metavar="TIME", help="...")

That makes `--idle`, `COLDSNAP_IDLE` and the key `idle`, which click prefers in that order.
"""

import inspect
import json
import os
import re
import tomllib
from collections.abc import Callable, Iterable, Mapping
from datetime import date, timedelta
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self, get_origin

import click
from click.core import ParameterSource

from coldsnap.ports import ColdsnapError, SourceNotFound
from coldsnap.ports._internal.paths import absolute
from coldsnap.sources import as_url
from coldsnap.system.files import xdg_folder

_MAX_CHARACTERS = 1 << 20
_BOOLEANS = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(
    ("0", "false", "no", "off"), False
)


class UsageError(ColdsnapError):
    """The command was called wrongly."""

    code = "usage"


class Flag(click.Option):
    """An option that only the command line sets."""

    heading = "Options"

    @property
    def keys(self) -> list[str]:
        return [name[2:] for name in self.secondary_opts + self.opts if name.startswith("--")]


class Setting(Flag):
    """An option that a variable or the file can set too. Their values are checked as a flag's.

    Args:
        anchor: For a place: takes the file's text and folder, so that the cwd does not matter.
        adds_up: A flag does not replace the list of the variable and the file, but joins it.
        takes_table: A table in the file stands for its JSON.
    """

    def __init__(
        self,
        names: list[str],
        *,
        anchor: Callable[[str, str], object] | None = None,
        adds_up: bool = False,
        takes_table: bool = False,
        **attributes: Any,
    ) -> None:
        super().__init__(names, **attributes)
        self.anchor, self.adds_up, self.takes_table = anchor, adds_up, takes_table
        self.envvar = [_variable_of(key) for key in self.keys]

    def value_from_envvar(self, ctx: click.Context) -> Any:
        for key in self.keys:
            if text := _text_of(variable := _variable_of(key)):
                return self._checked(key, self._decoded(text, variable), variable)
        return None

    def value_from_file(self, path: Path, stored: Mapping[str, Any]) -> Any:
        for key in self.keys:
            if key in stored:
                return self._checked(key, stored[key], f"`{key}` in {path}", path.parent)
        return None

    def _decoded(self, text: str, variable: str) -> object:
        if self.is_flag:
            return _BOOLEANS.get(text.lower(), text)
        if self.multiple and text.startswith("["):  # No separator is safe in paths and URLs.
            try:
                return tomllib.loads(f"value = {text}")["value"]
            except (ValueError, RecursionError):
                raise UsageError(f'{variable} must be one value, or ["a", "b"]') from None
        return text

    def _checked(self, key: str, value: object, origin: str, folder: Path | None = None) -> object:
        """Checked here, because click would blame the flag."""
        if self.is_flag:
            if not isinstance(value, bool):
                raise UsageError(f"{origin} must be true or false")
            return not value if f"--{key}" in self.secondary_opts else value
        if self.multiple:
            values = value if isinstance(value, list) else [value]
            return [self._as_typed(each, origin, folder) for each in values]
        return self._as_typed(value, origin, folder)

    def _as_typed(self, value: object, origin: str, folder: Path | None) -> str:
        if isinstance(value, list):
            raise UsageError(f"{origin} takes one value, not a list")
        if isinstance(value, bool):
            raise UsageError(f"{origin} takes a value, not true or false")
        if isinstance(value, dict):
            if not self.takes_table:
                raise UsageError(f"{origin} takes a value. Keys go at the top, under no [heading]")
            value = json.dumps(value, default=str)
        if "\0" in (text := value.isoformat() if isinstance(value, date) else str(value)):
            raise UsageError(f"{origin} holds a NUL character")
        try:
            if self.anchor and folder and text:
                if re.match(r"(?:[\w-]+:/*)?\$", text):  # Else it is a folder called `$HOME`.
                    raise UsageError(
                        f"{origin}: variables are not expanded here. "
                        "Write the path, or start it with ~/"
                    )
                text = str(self.anchor(text, str(folder)))
            self.type(text)
        except SourceNotFound as error:
            raise UsageError(f"{origin}: {error}") from None
        except click.BadParameter as error:
            why = "a URL is not understood here" if as_url(text) else error.message
            raise UsageError(f"{origin}: {why}") from None
        return text


def _variable_of(key: str) -> str:
    return f"COLDSNAP_{key.upper().replace('-', '_')}"


def _text_of(variable: str) -> str:
    return os.environ.get(variable, "").strip()


class _Declaration(NamedTuple):
    kind: type[click.Parameter]
    names: tuple[str, ...]
    attributes: dict[str, Any]

    def parameter(self, field: str, annotation: object, heading: str) -> click.Parameter:
        repeats = get_origin(annotation) is tuple
        if not issubclass(self.kind, Flag):
            return self.kind([field], nargs=-1 if repeats else 1, **self.attributes)
        names = [*(self.names or [f"--{field.replace('_', '-')}"]), field]
        shape: dict[str, Any] = {"is_flag": True} if annotation is bool else {"multiple": repeats}
        option = self.kind(names, **shape, **self.attributes)
        option.heading = heading
        return option


def setting(*names: str, **attributes: Any) -> Any:
    """A flag with its variable and its key. Takes the arguments of `Setting` and `click.Option`."""
    return _Declaration(Setting, names, attributes)


def flag(*names: str, **attributes: Any) -> Any:
    """For what gives consent, or chooses what one run acts on.

    Left in a file, it would decide a later run whose user has forgotten it.
    """
    return _Declaration(Flag, names, attributes)


def argument(metavar: str, *, required: bool = True, **attributes: Any) -> Any:
    return _Declaration(click.Argument, (), {"metavar": metavar, "required": required} | attributes)


_declared: list[Flag] = []  # By the modules that are imported so far.


class Options:
    """What a command was told. A command inherits the groups that it shares with others.

    A field names its flag. A `bool` takes no value, and a `tuple` may be repeated.

    Attributes:
        given: The fields that the command line set.
        from_variables: Those that variables set.
    """

    parameters: ClassVar[dict[str, click.Parameter]] = {}

    def __init_subclass__(cls, heading: str = Flag.heading) -> None:
        cls.parameters = {
            field: declared.parameter(field, annotation, heading)
            for field, annotation in inspect.get_annotations(cls).items()
            if isinstance(declared := vars(cls).get(field), _Declaration)
        }
        _declared.extend(each for each in cls.parameters.values() if isinstance(each, Flag))
        for base in cls.__bases__:
            for field, parameter in getattr(base, "parameters", {}).items():
                cls.parameters.setdefault(field, parameter)

    def __init__(self, ctx: click.Context) -> None:
        vars(self).update(ctx.params)
        self._ctx = ctx
        source_of = ctx.get_parameter_source
        self.given = {n for n in ctx.params if source_of(n) is ParameterSource.COMMANDLINE}
        self.from_variables = {n for n in ctx.params if source_of(n) is ParameterSource.ENVIRONMENT}
        in_file = ctx.default_map or {}
        for field, each in self.parameters.items():
            if isinstance(each, Setting) and each.adds_up:
                texts = each.value_from_envvar(ctx) or []
                texts += in_file[field]() if field in in_file else []
                joined = [*ctx.params[field], *map(each.type, texts)]
                setattr(self, field, tuple(dict.fromkeys(joined)))

    def reread(self) -> Self:
        """The same command line, over the configuration file as it is now. Raises UsageError."""
        arguments = list(self._ctx.meta["arguments"])
        with self._ctx.command.make_context(self._ctx.info_name, arguments) as ctx:
            return type(self)(ctx)


def read_text(path: Path) -> str:
    """Empty if there is no file."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MAX_CHARACTERS + 1)
    except (FileNotFoundError, NotADirectoryError):
        if path.is_symlink():
            raise UsageError(f"{path} is a link to a file that does not exist") from None
        return ""
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}") from None
    if len(text) > _MAX_CHARACTERS:
        raise UsageError(f"{path} is past the limit of {_MAX_CHARACTERS:,} characters for settings")
    return text


def to_save(options: Options) -> dict[str, Any]:
    """The settings that flags and variables gave. An agent will have neither."""
    return {
        name: getattr(options, name)
        for name in sorted(options.given | options.from_variables)
        if isinstance(options.parameters.get(name), Setting)
    }


def with_settings(text: str, settings: Mapping[str, Any]) -> str:
    """The file's text with these values, of which None removes a key. All else stays."""
    import tomlkit  # Too slow for every command.

    document = tomlkit.parse(text)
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
        elif document.get(key) != value:
            document[key] = value
    return tomlkit.dumps(document)


def _read(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f'{path} is not valid TOML: {error}. Text goes in straight quotes: idle = "30m"'
        ) from None


def load(
    ctx: click.Context, named: str | None, *, must_exist: bool, import_commands: Callable[[], None]
) -> Path:
    """Make the file the command's `default_map`, and refuse what cannot be a setting."""
    named = named or _text_of("COLDSNAP_CONFIG")
    path = Path(absolute(named or f"{xdg_folder('XDG_CONFIG_HOME', '~/.config')}/config.toml"))
    if named and must_exist and not path.exists():
        raise UsageError(f"there is no configuration file at {path}")
    stored = _read(path)
    flags = [each for each in ctx.command.params if isinstance(each, Flag)]
    in_variables = {key for each in flags for key in each.keys if _text_of(_variable_of(key))}
    if {*stored, *in_variables} - _keys(_settings(_declared)):
        import_commands()  # Slow, but only another command can still know the key.
    settings = _keys(_settings(_declared))
    for key in stored:
        if key not in settings:
            raise _wrong_key(key, stored[key], path, settings)
    if wrong := in_variables - settings:
        raise _only_a_flag(min(wrong), _variable_of(min(wrong)))
    # Functions, so that a value which a flag or a variable replaces is never judged.
    ctx.default_map = {
        str(each.name): partial(each.value_from_file, path, stored)
        for each in _settings(flags)
        if stored.keys() & each.keys
    }
    return path


def faults_of(path: Path) -> list[str]:
    """The values that an imported command would refuse. Each reads only those of its own keys."""
    stored, faults = _read(path), []
    for each in _settings(_declared):
        try:
            each.value_from_file(path, stored)
        except UsageError as error:
            faults.append(str(error))
    return list(dict.fromkeys(faults))


def _settings(flags: Iterable[Flag]) -> list[Setting]:
    return [each for each in flags if isinstance(each, Setting)]


def _keys(flags: Iterable[Flag]) -> set[str]:
    return {key for each in flags for key in each.keys}


def _wrong_key(key: str, value: object, path: Path, settings: set[str]) -> UsageError:
    from difflib import get_close_matches

    origin, spelled = f"`{key}` in {path}", key.lower().replace("_", "-").lstrip("-")
    if spelled.replace("-", "").endswith("apikey"):
        return UsageError(
            f"{origin}: the file holds no API key. Remove it, and set COLDSNAP_API_KEY"
        )
    if key == "config" or key in _keys(_declared):
        return _only_a_flag(key, origin)
    if isinstance(value, dict):
        hint = "Keys go at the top of the file, under no [heading]"
    elif close := get_close_matches(spelled, settings, 1, 0.7):
        hint = f"Did you mean `{close[0]}`?"
    else:
        hint = "The keys are the long flags"
    return UsageError(f"unknown key {origin}. {hint}")


def _only_a_flag(key: str, origin: str) -> UsageError:
    return UsageError(f"remove {origin}: --{key} is only taken from the command line, run by run")
