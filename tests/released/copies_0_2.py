"""Makes a copy of a store that 0.2 wrote, as restored from a backup or cloned by Git."""

import gzip
import json
import re
import shutil
import sqlite3
from base64 import b64encode
from contextlib import closing
from pathlib import Path

from tests.released.support_0_2 import DATA, set_file_times

KINDS = ["markdown", "crlf", "sqlite", "postgres"]


class Copy:
    """`blocks` has the instruction files by the name of their project, which was in /srv."""

    def __init__(self, kind, folder, postgres=None):
        self.kind, self.folder, self._postgres = kind, folder, postgres
        self.is_markdown = kind in ("markdown", "crlf")
        name = "markdown" if self.is_markdown else kind
        self.released = json.loads((DATA / f"{name}.json").read_bytes())
        self.shown = self.released["shown"]
        self.directories = [each for each in self.shown if each != "global"]
        self.blocks = {}
        for path, text in self.released["blocks"].items():
            file = self.blocks[Path(path).parent.name] = folder / path.lstrip("/")
            file.parent.mkdir(parents=True)
            file.write_text(text, encoding="utf-8")
        self.source = self._copy_home() if self.is_markdown else self._copy_database()

    def _with_our_blocks(self, document):
        """No test may write in /srv. 0.2 stored each block's path in Base64."""
        for path in self.released["blocks"]:
            ours = bytes(self.blocks[Path(path).parent.name])
            document = document.replace(b64encode(path.encode()), b64encode(ours))
        return document

    def _copy_home(self):
        home = shutil.copytree(DATA / "dsh", self.folder / "dsh")
        [note] = home.glob("memory/coldsnap/reviews/note-instruction-blocks.*")
        head, document = note.read_bytes().splitlines()
        document = self._with_our_blocks(document)
        head = re.sub(rb'"bytes": \d+', b'"bytes": %d' % len(document), head)
        note.write_bytes(head + b"\n" + document + b"\n")
        if self.kind == "crlf":
            for file in filter(Path.is_file, (home / "memory").rglob("*")):
                file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
        set_file_times(home)
        return str(home)

    def _copy_database(self):
        if self.kind == "sqlite":
            self._file = self.folder / "store.sqlite"
            self._file.write_bytes(gzip.decompress((DATA / "store.sqlite.gz").read_bytes()))
            self._url, mark = f"sqlite:///{self._file}", "?"
        else:
            self._url, mark = self._postgres.create_database(), "%s"
            with self._database() as database:
                database.execute(gzip.decompress((DATA / "postgres.sql.gz").read_bytes()))
        with self._database() as database:
            for key, old in database.execute(
                "SELECT digest, document FROM coldsnap_reviews"
            ).fetchall():
                if (new := self._with_our_blocks(old)) != old:
                    update = f"UPDATE coldsnap_reviews SET document = {mark} WHERE digest = {mark}"
                    database.execute(update, (new, key))
        return self._url

    def _database(self):
        if self.kind == "sqlite":
            return closing(sqlite3.connect(self._file, isolation_level=None))
        return self._postgres.connect(self._url)

    def stored(self):
        """The bytes of each file of the memory or of each table, by name. A folder has none."""
        if self.is_markdown:
            memory = Path(self.source, "memory")
            return {
                str(path.relative_to(memory)): path.read_bytes() if path.is_file() else b""
                for path in memory.rglob("*")
            }
        listing = {
            "sqlite": "SELECT name FROM sqlite_master WHERE type = 'table'",
            "postgres": "SELECT tablename FROM pg_tables WHERE schemaname = 'public'",
        }[self.kind]
        with self._database() as database:
            return {
                table: repr(sorted(map(repr, database.execute(f"SELECT * FROM {table}")))).encode()
                for (table,) in database.execute(listing).fetchall()
            }

    def holding(self, text):
        """The files and tables that hold the text, a database's free pages included."""
        files = {str(each): each.read_bytes() for each in self.folder.glob("store.sqlite*")}
        return sorted(
            name for name, data in (self.stored() | files).items() if text.encode() in data
        )
