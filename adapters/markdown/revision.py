"""The Workspace revision, the same as the dsh-memory plugin's."""

import codecs
from collections.abc import Iterator
from functools import partial
from hashlib import sha256
from typing import BinaryIO

from anyio.from_thread import check_cancelled

from coldsnap.ports.text import end_with_one_newline, length_prefix

_PLUGIN_OPENING = b"---\n"
_LARGEST_PLUGIN_FILE = 1 << 29  # Node cannot make a longer string.
_CHUNK = 1 << 20


class RevisionHash:
    """Feed it the files in order of file name, `.md` included."""

    def __init__(self) -> None:
        self._hash = sha256()

    def add_record(self, file_name: str, text: str) -> None:
        body = end_with_one_newline(text).encode()
        self._begin(file_name, len(body))
        self._hash.update(body)

    def add_unreadable(self, file_name: str, file: BinaryIO) -> None:
        """Count a file that we pass over, if the plugin may read it. Takes constant memory.

        The plugin has no limits, and accepts bytes that are not UTF-8.
        """
        size = file.seek(0, 2)
        file.seek(0)
        if size > _LARGEST_PLUGIN_FILE or file.read(len(_PLUGIN_OPENING)) != _PLUGIN_OPENING:
            return
        seen = length = 0
        for chunk in _as_node_reads(file):
            if text := chunk.rstrip(b"\r\n"):
                length = seen + len(text)
            seen += len(chunk)
        self._begin(file_name, length + 1)
        for chunk in _as_node_reads(file):
            self._hash.update(chunk[:length])
            length = max(0, length - len(chunk))
        self._hash.update(b"\n")

    def revision(self) -> str:
        return f"sha256:{self._hash.hexdigest()}"

    def _begin(self, file_name: str, length: int) -> None:
        name = file_name.encode()
        self._hash.update(length_prefix(name) + length.to_bytes(4, "big") + name)


def _as_node_reads(file: BinaryIO) -> Iterator[bytes]:
    file.seek(0)
    for text in codecs.iterdecode(iter(partial(file.read, _CHUNK), b""), "utf-8", "replace"):
        check_cancelled()
        yield text.encode()
