"""Connecting DSH: a plugin in its home that calls the hook, and a row in `cordis.patch.yml`.

The plugin is a copy, so that DSH still starts once coldsnap is uninstalled.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from coldsnap.adapters.dsh.layout import find_layout
from coldsnap.adapters.homes.connector import (
    SERVER,
    TIMEOUT,
    Commands,
    Connector,
    HookEvent,
    is_our_server,
)
from coldsnap.adapters.homes.settings import SettingsError, SettingsFiles

if TYPE_CHECKING:
    from yaml import Node, SequenceNode

_PATCHES = "cordis.patch.yml"
_PLUGIN = "coldsnap.mjs"


class DshConnector(Connector):
    instruction_files = ("AGENTS.md", "CLAUDE.md", "AGENTS.local.md", "CLAUDE.local.md")
    advice = "Restart DSH if it is running. Its web app ends a Session only when it quits."

    def install(self, files: SettingsFiles, home: Path, commands: Commands) -> None:
        if (layout := find_layout(str(home))).home is None or layout.root == str(home):
            raise SettingsError(home, "holds only Sessions. Connect DSH's home instead")
        files.write(home / _PLUGIN, Path(__file__).with_name("plugin.mjs").read_text("utf-8"))
        config = {"hook": commands.hook, "mcp": commands.mcp, "timeout": TIMEOUT}
        # A URL, because Node takes a Windows drive for a scheme, and then DSH does not start.
        row = {"id": SERVER, "name": (home / _PLUGIN).as_uri(), "config": config}
        entry = json.dumps({"insert": [row]}, ensure_ascii=False)
        path = home / _PATCHES
        if entry in files.read(path) and len(_our_rows(path, files.read(path))) == 1:
            return
        text = _without_our_rows(path, files.read(path))
        patches = _compose(path, text)
        if patches and patches.flow_style:
            at = _end_of(patches.value[-1]) if patches.value else patches.end_mark.index - 1
            text = text[:at] + ", " * bool(patches.value) + entry + text[at:]
        else:
            line = " " * (patches.start_mark.column if patches else 0) + f"- {entry}"
            text += f"{line}\n" if text[-1:] in ("", "\n") else f"\n{line}"
        _compose(path, text)
        files.write(path, text)

    def remove(self, files: SettingsFiles, home: Path) -> None:
        path = home / _PATCHES
        if (text := _without_our_rows(path, files.read(path))) != files.read(path):
            # DSH refuses a file that holds no list.
            filler = "" if _compose(path, text) else "\n[]\n" if text else "[]\n"
            files.write(path, text + filler, empty=not text.strip())
        files.made.add(str(home / _PLUGIN))
        files.write(home / _PLUGIN, "", empty=True)

    def installed(self, files: SettingsFiles, home: Path) -> Sequence[str] | None:
        rows = _our_rows(home / _PATCHES, files.read(home / _PATCHES))
        return next((hook for *_, row in rows if (hook := _config_of(row).get("hook"))), None)

    def event_of(self, payload: Mapping[str, Any]) -> HookEvent | None:
        prompt = payload.get("prompt", "")
        return HookEvent(payload["moment"], payload["session_id"], payload["cwd"], prompt)

    def reply(self, payload: Mapping[str, Any], memory: str, notice: str) -> str:
        return json.dumps({"memory": memory, "notice": notice})


def _compose(path: Path, text: str) -> "SequenceNode | None":
    """Nodes have their places in the text, and no `!!js` tag is evaluated."""
    import yaml  # Too slow for a hook.

    try:
        patches = yaml.compose(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise SettingsError(path, f"is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(patches, yaml.SequenceNode | None):
        raise SettingsError(path, "does not hold a list")
    return patches


def _members(node: "Node") -> dict[str, "Node"]:
    pairs = node.value if node.id == "mapping" else ()  # type: ignore[attr-defined]
    return {key.value: value for key, value in pairs if isinstance(key.value, str)}


def _config_of(row: "Node") -> dict[str, Any]:
    """Its texts, and its lists of texts."""
    config = _members(_members(row).get("config", row))
    return {
        key: [getattr(each, "value", "") for each in node.value]
        if isinstance(node.value, list)
        else node.value
        for key, node in config.items()
    }


def _our_rows(path: Path, text: str) -> list[tuple[Any, Any, Any, "Node"]]:
    """The plugin's and `coldsnap mcp`'s, each after the file's list, its entry and its list."""
    patches = _compose(path, text)
    return [
        (patches, entry, rows, row)
        for entry in (patches.value if patches else ())
        if (rows := _members(entry).get("insert")) and rows.id == "sequence"  # type: ignore[attr-defined]
        for row in rows.value
        if is_our_server(_config_of(row))
        or ((name := _members(row).get("name")) and str(name.value).endswith(_PLUGIN))
    ]


def _without_our_rows(path: Path, text: str) -> str:
    while found := _our_rows(path, text):
        patches, entry, rows, row = found[0]
        alone = len(rows.value) == len(entry.value) == 1
        text = _without(text, patches, entry) if alone else _without(text, rows, row)
    return text


def _without(text: str, sequence: "SequenceNode", item: "Node") -> str:
    start, end = item.start_mark.index, _end_of(item)
    if sequence.flow_style:
        if position := sequence.value.index(item):
            comma = text.rindex(",", _end_of(sequence.value[position - 1]), start)
            return text[:comma] + text[end:]
        return text[:start] + text[end:].lstrip().removeprefix(",")
    start = text.rfind("\n", 0, text.rindex("-", 0, start)) + 1
    _, newline, rest = text[end:].partition("\n")
    return text[:start] + rest if newline else text[:start].removesuffix("\n")


def _end_of(node: "Node") -> int:
    """A block's own end lies past the comments that follow it."""
    if isinstance(node.value, str) or getattr(node, "flow_style", False):
        return int(node.end_mark.index)
    last = node.value[-1]
    return _end_of(last[1] if isinstance(last, tuple) else last)


CONNECTOR = DshConnector()
