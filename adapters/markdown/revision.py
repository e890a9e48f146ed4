"""The Workspace revision, by the dsh-memory plugin's rule."""

from collections.abc import Iterable
from hashlib import sha256

from coldsnap.ports.text import end_with_one_newline, length_prefix


def revision_of(files: Iterable[tuple[str, str]]) -> str:
    """Of the records' file names and texts, in order of file name, `.md` included.

    A skipped file must not count. Or a store with higher limits would take the revision for that
    of a set with one more record, and a commit there would delete it.
    """
    digest = sha256()
    for file_name, text in files:
        name, body = file_name.encode(), end_with_one_newline(text).encode()
        digest.update(length_prefix(name) + length_prefix(body) + name + body)
    return f"sha256:{digest.hexdigest()}"
