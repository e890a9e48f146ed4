"""Changing files that a person wrote, so that every other byte stays. All of it blocks."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from coldsnap.ports import ColdsnapError
from coldsnap.system.files import make_folders, open_regular, replace_file

_BOM = "\ufeff"
_TOKEN = re.compile(
    r'(?P<comment>//[^\n]*|/\*.*?\*/)|"(?:[^"\\]++|\\.)*+"|[][{},:]|[^][{},:"/\s]+', re.DOTALL
)

Key = str | int


class SettingsError(ColdsnapError):
    """An agent's settings cannot be changed safely."""

    code = "agent-settings"

    def __init__(self, path: Path, why: str) -> None:
        super().__init__(f"{path} {why}")


class Edit(NamedTuple):
    """None stands for no file."""

    path: Path
    before: str | None
    after: str | None

    def apply(self) -> None:
        """Keeps the file's mode and owner, and a link to it."""
        target = self.path.resolve()
        if self.after is None:
            if done := _read(self.path) == self.before:
                target.unlink()
        else:
            make_folders(target.parent)
            done = replace_file(
                target,
                self.after.encode(),
                like=None if self.before is None else target.stat(),
                only_if=lambda: _read(self.path) == self.before,
            )
        if not done:
            raise SettingsError(self.path, "was changed meanwhile. Run the command again")


class SettingsFiles:
    """Changes in the making. Texts have no byte order mark, and lines end in a line feed.

    Args:
        made: The files, and the containers in them, that earlier changes created. Only those are
            removed once they are empty.
    """

    def __init__(self, made: Iterable[str] = ()) -> None:
        self.made = set(made)
        self._edits: dict[Path, Edit] = {}

    def read(self, path: Path) -> str:
        text = self._edit_of(path).after or ""
        return (text.replace("\r\n", "\n") if _has_crlf(text) else text).removeprefix(_BOM)

    def write(self, path: Path, text: str, *, empty: bool = False) -> None:
        """With `empty`, a file that we created is deleted."""
        edit = self._edit_of(path)
        if empty and (edit.before is None or (str(path) in self.made and not path.is_symlink())):
            self.made.discard(str(path))
            self._edits[path] = edit._replace(after=None)
            return
        if edit.before is None:
            self.made.add(str(path))
        elif _has_crlf(edit.before):
            text = text.replace("\n", "\r\n")
        mark = _BOM * (edit.before or "").startswith(_BOM)
        self._edits[path] = edit._replace(after=mark + text)

    def edits(self) -> list[Edit]:
        edits = [each for each in self._edits.values() if each.before != each.after]
        for path, before, _ in edits:
            if before is not None and not os.access(path, os.W_OK):
                raise SettingsError(path, "is read-only")
        return edits

    def _edit_of(self, path: Path) -> Edit:
        if path not in self._edits:
            self._edits[path] = Edit(path, text := _read(path), text)
        return self._edits[path]


def _has_crlf(text: str) -> bool:
    return 0 < text.count("\n") == text.count("\r\n")


def _read(path: Path) -> str | None:
    try:
        with open_regular(path) as file:
            return file.read().decode()
    except FileNotFoundError:
        if path.is_symlink():
            raise SettingsError(path, "is a link to a file that does not exist") from None
        return None
    except UnicodeDecodeError:
        raise SettingsError(path, "is not UTF-8 text") from None
    except OSError as error:
        raise SettingsError(path, f"cannot be read: {error.strerror or error}") from None


@dataclass
class _Span:
    """A JSON value's place in the text. A member of an object begins at its key, `lead`."""

    lead: int
    start: int
    end: int
    comma: int | None = None
    members: dict[Key, "_Span"] = field(default_factory=dict)


class JsonFile:
    """A JSON object that is edited in place. Removing what was added restores the text."""

    def __init__(self, files: SettingsFiles, path: Path, *, comments: bool = False) -> None:
        self._files, self._path, self._comments = files, path, comments
        self._text = files.read(path) if files.read(path).strip() else "{}\n"
        self._parse()

    def get(self, *keys: Key) -> Any:
        """None if it is not there."""
        value = self._data
        for key in keys:
            try:
                value = value[key]
            except (LookupError, TypeError):
                return None
        return value

    def items(self, *keys: Key) -> list[Any]:
        """Those of an array, and none of anything else."""
        return value if isinstance(value := self.get(*keys), list) else []

    def put(self, *keys: Key, value: object) -> None:
        """Set a member, or with an index past the end append one. Makes missing containers."""
        *above, key = keys
        kind: type = list if isinstance(key, int) else dict
        if self.get(*above) is None:
            self.put(*above, value=kind())
            self._files.made.add(self._name_of(above))
        if not isinstance(self.get(*above), kind):
            shape = "an array" if kind is list else "an object"
            raise SettingsError(self._path, f"has a `{above[-1]}` that is not {shape}")
        if self.get(*keys) == value:
            return
        parent = self._span_of(above)
        indent = self._indent_at(parent.start) + self._step
        text = json.dumps(value, ensure_ascii=False)  # On one line, which is quick to read.
        if old := parent.members.get(key):
            self._splice(old.start, old.end, text)
            return
        member = f"\n{indent}" + (text if kind is list else f"{json.dumps(key)}: {text}")
        if parent.members:
            end = max(each.end for each in parent.members.values())
            self._splice(end, end, f",{member}")
        else:
            closing = f"\n{self._indent_at(parent.start)}"
            self._splice(parent.start + 1, parent.start + 1, member + closing)

    def remove(self, *keys: Key) -> None:
        """Containers that we made go with their last member."""
        *above, key = keys
        parent = self._span_of(above)
        gone = parent.members[key]
        earlier = [each.comma for each in parent.members.values() if each.end < gone.end]
        start = len(self._text[: gone.lead].rstrip())
        if "//" in self._text[self._text.rfind("\n", 0, start) + 1 : start].rpartition('"')[2]:
            start = gone.lead  # The line break ends a comment.
        text = self._text[:start] + self._text[gone.end :]
        if gone.comma is not None:
            text = text[:start] + text[start:].replace(",", "", 1)
        elif earlier and (comma := earlier[-1]) is not None:
            text = text[:comma] + text[comma + 1 :]
        else:
            text = text[:start] + text[start:].removeprefix(f"\n{self._indent_at(parent.start)}")
        self._splice(0, len(self._text), text)
        if above and not self.get(*above) and self._name_of(above) in self._files.made:
            self._files.made.remove(self._name_of(above))
            self.remove(*above)

    def _name_of(self, keys: Iterable[Key]) -> str:
        return "/".join([f"{self._path}#", *map(str, keys)])

    def _span_of(self, keys: Iterable[Key]) -> _Span:
        span = self._root
        for key in keys:
            span = span.members[key]
        return span

    def _indent_at(self, position: int) -> str:
        line = self._text[self._text.rfind("\n", 0, position) + 1 : position]
        return line[: len(line) - len(line.lstrip())]

    def _splice(self, start: int, end: int, text: str) -> None:
        self._text = self._text[:start] + text + self._text[end:]
        self._parse()
        self._files.write(self._path, self._text, empty=self._text.strip() == "{}")

    def _parse(self) -> None:
        text = self._text
        if self._comments:  # Blanked, so that every position stays.
            text = _TOKEN.sub(lambda t: re.sub(".", " ", t[0]) if t["comment"] else t[0], text)
        try:
            self._data = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise SettingsError(self._path, f"is not valid JSON: {error}") from None
        if not isinstance(self._data, dict):
            raise SettingsError(self._path, "does not hold a JSON object")
        self._root = _spans_of(text)
        indented = re.search(r'\n([ \t]+)"', text)
        self._step = indented[1] if indented else "  "


def _spans_of(text: str) -> _Span:
    """Of valid JSON."""
    top = last = _Span(0, 0, 0)
    unclosed, key = [top], None
    for token in _TOKEN.finditer(text):
        parent = unclosed[-1]
        if token[0] == ",":
            last.comma = token.start()
        elif token[0] in ("}", "]"):
            last = unclosed.pop()
            last.end = token.end()
        elif parent is not top and text[parent.start] == "{" and key is None:
            key = token
        elif token[0] != ":":
            last = _Span((key or token).start(), *token.span())
            parent.members[json.loads(key[0]) if key else len(parent.members)] = last
            key = None
            if token[0] in ("{", "["):
                unclosed.append(last)
    return top.members[0]
