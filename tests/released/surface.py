"""The public names of the installed coldsnap, described as JSON."""

import dataclasses
import inspect
from importlib import import_module
from typing import Literal, get_args, get_origin

from pydantic import BaseModel

ADAPTERS = ("dsh", "handles", "inmemory", "instruction_file", "markdown", "openai", "sql")
MODULES = [
    *("coldsnap", "coldsnap.consolidation", "coldsnap.testing", "coldsnap.web"),
    *(f"coldsnap.adapters.{name}" for name in ADAPTERS),
]
# A Host is handed these, so how they are built is not public.
HANDED_OUT = {"Connection", "SessionCatalog", "SessionConsolidator", "SessionWriter", "Store"}


def describe(module_name):
    module = import_module(module_name)
    return {name: _describe(getattr(module, name), name) for name in module.__all__}


def _describe(thing, name):
    if not inspect.isclass(thing):
        return _function(thing)
    found = {"bases": [base.__name__ for base in thing.__mro__[1:] if _is_public(base)]}
    found["members"] = members = _members(thing)
    if getattr(thing, "_is_protocol", False):
        found["required"] = sorted(members)
        found["runtime"] = getattr(thing, "_is_runtime_protocol", False)
    elif issubclass(thing, BaseModel):
        found["frozen"] = thing.model_config.get("frozen", False)
        found["fields"] = {key: _field(key, each) for key, each in thing.model_fields.items()}
    elif name not in HANDED_OUT and inspect.isfunction(thing.__init__):
        found["parameters"] = _parameters(thing.__init__, skip=1)
    if issubclass(thing, Exception) and name not in ("ReviewFailed", "SessionRefused"):
        found["code"] = getattr(thing, "code", None)
    return found


def _is_public(base):
    if base.__module__.startswith("coldsnap"):
        return issubclass(base, Exception)
    return base is BaseModel or base.__module__ in ("builtins", "collections.abc")


def _members(kind):
    members = {}
    for base in reversed(kind.__mro__):
        if base.__module__.startswith("coldsnap"):
            if getattr(kind, "_is_protocol", False) or dataclasses.is_dataclass(base):
                members |= {name: {} for name in inspect.get_annotations(base)}
            for name, member in vars(base).items():
                if isinstance(member, property):
                    members[name] = {}
                elif inspect.isfunction(member):
                    members[name] = _function(member, skip=1)
                elif isinstance(member, classmethod | staticmethod):
                    members[name] = _function(getattr(kind, name))
    return {name: member for name, member in members.items() if not name.startswith("_")}


def _function(function, skip=0):
    return {
        "async": inspect.iscoroutinefunction(function),
        "parameters": _parameters(function, skip),
    }


def _parameters(function, skip):
    found = {}
    for position, each in enumerate(list(inspect.signature(function).parameters.values())[skip:]):
        variadic = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind)
        found[variadic or each.name] = entry = {}
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
            entry["position"] = position
        if each.kind in (each.KEYWORD_ONLY, each.POSITIONAL_OR_KEYWORD):
            entry["keyword"] = True
        if variadic or each.default is not each.empty:
            entry["default"] = None if variadic else _default(each.default)
    return found


def _field(name, field):
    entry = {"wire": None if field.exclude else field.serialization_alias or name}
    if not field.is_required():
        entry["default"] = _default(field.get_default(call_default_factory=True))
    if choices := _choices(field.annotation):
        entry["choices"] = choices
    return entry


def _choices(annotation):
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for part in get_args(annotation) for choice in _choices(part)]


def _default(value):
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    return value if isinstance(value, str | int | float | None) else repr(value)
