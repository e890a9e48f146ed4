"""Writes DSH homes for tests. It shares no code with the adapter."""

import json
import re
import shutil
import sys
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

import zstandard

from benchmarks.agent_logs import lock_whole

CWD = "/srv/shop"


def escape(text):
    encoded = text.encode("utf-16-le", "surrogatepass")
    units = [int.from_bytes(encoded[at : at + 2], "little") for at in range(0, len(encoded), 2)]
    return "".join(chr(u) if re.fullmatch("[A-Za-z0-9._-]", chr(u)) else f"~{u:04X}" for u in units)


def project_name(cwd):
    if cwd is None:
        return "_no-cwd"
    return "--" + (escape(re.sub(r"[/\\:]+", "-", cwd)).lstrip("-") or "root")[:251] + "--"


def line(value):
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    return text.encode("utf-8", "backslashreplace") + b"\n"


def frame(data):
    return zstandard.ZstdCompressor(write_checksum=True, write_content_size=False).compress(data)


def rows(count, start=0, kind="note"):
    return [
        {"type": kind, "seq": seq, "time": 1000 + seq, "data": {"text": f"row {seq}"}}
        for seq in range(start, start + count)
    ]


def numbered(events, start=0):
    return [{"time": 1000, **event, "seq": seq} for seq, event in enumerate(events, start)]


def header(session_id, cwd=CWD, version=4, **fields):
    base = {"type": "session", "version": version, "id": session_id, "createdAt": 1000}
    base |= {"delegationDepth": 0} | ({"isSeeded": False} if version else {})
    return base | ({} if cwd is None else {"cwd": cwd}) | fields


class Home:
    def __init__(self, path):
        self.path = Path(path)
        self.root = self.path / "sessions"
        self.root.mkdir(parents=True, exist_ok=True)

    def folder(self, session_id, cwd=CWD):
        name = "~002E" * len(session_id) if session_id in (".", "..") else escape(session_id)
        return self.root / project_name(cwd) / name

    def write(self, session_id, events=(), *, cwd=CWD, version=4, compressed=True, **fields):
        """A log with the events in one batch. Gives its path."""
        folder = self.folder(session_id, cwd)
        folder.mkdir(parents=True, exist_ok=True)
        if version:
            (folder / "session.lock").touch()
        name = f"session{f'.v{version}' if version else ''}.jsonl{'.zstd' if compressed else ''}"
        log = folder / name
        first = line(header(session_id, cwd, version, **fields))
        log.write_bytes(frame(first) if compressed else first)
        if events:
            append(log, events)
        return log

    def delete(self, session_id, cwd=CWD):
        shutil.rmtree(self.folder(session_id, cwd))

    def set_title(self, session_id, title):
        path = self.path / "storages/session_projcache/sessions" / f"{session_id}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"version": 7, "record": {"rows": {"title": {"val": title}}}}))
        return path

    def archive(self, *session_ids):
        path = self.path / "storages/workspace.json"
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps({"global": {"archivedSessionIds": session_ids}}))
        return path

    @contextmanager
    def holding(self, session_id, cwd=CWD):
        """Take the Session's lock as DSH does: exclusive, and tried once."""
        path = self.folder(session_id, cwd) / "session.lock"
        if sys.platform == "win32":
            import ctypes

            name = f"Local\\dsh-session-lock-{sha256(str(path).lower().encode()).hexdigest()}"
            semaphore = ctypes.windll.kernel32.CreateSemaphoreW(None, 0, 1, name)
            try:
                yield
            finally:
                ctypes.windll.kernel32.CloseHandle(semaphore)
        else:
            with open(path, "w") as lock:
                lock_whole(lock)
                yield


def append(log, events):
    """`events` are dicts, or the bytes of a batch."""
    data = events if isinstance(events, bytes) else b"".join(map(line, events))
    with open(log, "ab") as file:
        file.write(frame(data) if log.suffix == ".zstd" else data)


def fingerprint(folder):
    """Changes if anything under the folder is created, written or removed."""
    paths = [Path(folder), *Path(folder).rglob("*")]
    return {path: (path.lstat().st_size, path.lstat().st_ctime_ns) for path in paths}
