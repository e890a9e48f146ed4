"""Writing to the real backends: a DSH home, and the SQL store."""

import fcntl
import os
import shutil
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path

from benchmarks.load.writer import cwd, session_id
from coldsnap import SessionRefused
from coldsnap.adapters.sql import SessionWriter, Store
from tests.dsh import homes

_ELSEWHERE = "/srv/copies"


def _events(texts: Sequence[str], first_seq: int = 0) -> list[dict[str, object]]:
    numbered = enumerate(texts, first_seq)
    return [{"type": "note", "seq": seq, "time": 1, "data": text} for seq, text in numbered]


class DshFiles:
    """Locks and appends as DSH does. It blocks, so it gets a process to itself."""

    can_duplicate = True

    def __init__(self, path: str) -> None:
        self._home = homes.Home(path)
        self._locks: dict[int, int] = {}

    def _log(self, number: int) -> Path:
        return Path(self._home.folder(session_id(number), cwd(number)), "session.v4.jsonl.zstd")

    def _revision(self, number: int) -> str:
        s = self._log(number).stat()
        return f"{s.st_dev}:{s.st_ino}:{s.st_size}:{s.st_mtime_ns}:{s.st_ctime_ns}"

    async def put(self, number: int, texts: Sequence[str]) -> str:
        log = self._log(number)
        log.parent.mkdir(parents=True, exist_ok=True)
        batches = [[homes.header(session_id(number), cwd(number))], _events(texts)]
        staged = log.with_suffix(".tmp")
        staged.write_bytes(b"".join(homes.frame(b"".join(map(homes.line, b))) for b in batches))
        staged.replace(log)
        return self._revision(number)

    async def append(self, number: int, first_seq: int, texts: Sequence[str]) -> str:
        homes.append(self._log(number), _events(texts, first_seq))
        return self._revision(number)

    async def delete(self, number: int) -> None:
        shutil.rmtree(self._log(number).parent)

    async def set_duplicated(self, number: int, duplicated: bool) -> None:
        if duplicated:
            self._home.write(session_id(number), _events(["a copy"]), cwd=_ELSEWHERE)
        else:
            self._home.delete(session_id(number), _ELSEWHERE)

    async def start(self, number: int) -> bool:
        lock = os.open(self._log(number).with_name("session.lock"), os.O_WRONLY | os.O_CREAT)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(lock)
            return False
        self._locks[number] = lock
        return True

    async def stop(self, number: int) -> None:
        os.close(self._locks.pop(number))


class SqlRows:
    """A Host of the SQL store. Its primary key rules duplicates out."""

    can_duplicate = False

    def __init__(self, store: Store) -> None:
        self._store = store
        self._stored: set[int] = set()
        self._running: dict[int, tuple[SessionWriter, AsyncExitStack]] = {}

    async def _write(self, number: int, session: SessionWriter, texts: Sequence[str]) -> str:
        await session.append([{"type": "note", "data": text} for text in texts])
        [snapshot] = await self._store.sessions.snapshots_of([session_id(number)])
        return snapshot.revision

    async def put(self, number: int, texts: Sequence[str]) -> str:
        if number in self._stored:
            await self.delete(number)
        self._stored.add(number)
        async with self._store.run(session_id(number), cwd=cwd(number)) as session:
            return await self._write(number, session, texts)

    async def append(self, number: int, first_seq: int, texts: Sequence[str]) -> str:
        return await self._write(number, self._running[number][0], texts)

    async def delete(self, number: int) -> None:
        await self._store.delete(session_id(number))
        self._stored.remove(number)

    async def set_duplicated(self, number: int, duplicated: bool) -> None:
        raise ValueError("the store cannot hold an id twice")

    async def start(self, number: int) -> bool:
        stack = AsyncExitStack()
        try:
            session = await stack.enter_async_context(self._store.run(session_id(number)))
        except SessionRefused:
            return False
        self._running[number] = (session, stack)
        return True

    async def stop(self, number: int) -> None:
        await self._running.pop(number)[1].aclose()
