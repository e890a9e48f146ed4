"""A throw-away PostgreSQL server on loopback, for tests and benchmarks.

with temporary_postgres() as server:
    url = server.create_database()
"""

import atexit
import hashlib
import hmac
import itertools
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from base64 import b64encode
from contextlib import contextmanager
from pathlib import Path

USER = "coldsnap"
_PATIENCE = 60


class PostgresUnavailable(Exception):
    """This machine cannot run a server. The message says what is missing."""


def find_binaries():
    """The folder that holds the server: on PATH, else the newest of Debian's."""
    if sys.platform == "win32":
        raise PostgresUnavailable("the tests start no PostgreSQL server on Windows")
    on_path = [Path(found).resolve().parent] if (found := shutil.which("initdb")) else []
    debian = Path("/usr/lib/postgresql").glob("[0-9]*/bin")
    for folder in on_path + sorted(debian, key=lambda path: -float(path.parent.name)):
        if (folder / "initdb").exists() and (folder / "postgres").exists():
            return folder
    raise PostgresUnavailable("no initdb on PATH or in /usr/lib/postgresql: install PostgreSQL")


def free_port():
    """A port that refuses connections until the caller listens on it."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    port = holder.getsockname()[1]
    if sys.platform == "linux":
        # Linux lets a server bind a held port by its number, but gives it to nobody by chance.
        atexit.register(holder.close)
    else:
        holder.close()
    return port


def wait_for(condition, what):
    deadline = time.monotonic() + _PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.02)


def _account():
    """Whom to run the server as: it refuses to be root."""
    if os.geteuid() != 0:
        return {}
    import pwd

    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


@contextmanager
def never_outliving_us(pid_file, folder):
    """Should this process be killed inside the block, stop that server and remove its folder."""
    script = 'read ended || { kill -QUIT "$(head -1 "$1")"; sleep 10; rm -rf "$2"; }'
    command = ["sh", "-c", script, "sh", pid_file, folder]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True, **quiet) as shell:
        try:
            yield
        finally:
            shell.stdin.write(b"\n")


class PostgresServer:
    """Its port and password stay the same across restarts."""

    def __init__(self, binaries, folder, settings):
        self.binaries = binaries
        self.data = folder / "data"
        self.port = free_port()
        self.password = secrets.token_hex(12)
        self._folder = folder
        self._settings = settings
        self._numbers = itertools.count(1)
        self._process = None

    def url(self, database="postgres"):
        return f"postgresql://{USER}:{self.password}@127.0.0.1:{self.port}/{database}"

    def connect(self, url=None):
        """A psycopg connection in autocommit mode."""
        import psycopg

        return psycopg.connect(url or self.url(), autocommit=True)

    def create_database(self, options=""):
        """Make an empty database and return its URL. `options` follow CREATE DATABASE."""
        name = f"test_{next(self._numbers)}"
        with self.connect() as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def start(self):
        """Return once the server accepts connections."""
        import psycopg

        if self._process is not None:
            return
        settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            **self._settings,
        }
        log = self._folder / "server.log"
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                [self.binaries / "postgres", "-D", "data"]
                + [f"--{name}={value}" for name, value in settings.items()],
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                **_account(),
            )
        deadline = time.monotonic() + _PATIENCE
        while self._process.poll() is None and time.monotonic() < deadline:
            try:
                self.connect().close()
                return
            except psycopg.OperationalError:
                time.sleep(0.02)
        raise RuntimeError(f"PostgreSQL did not start:\n{log.read_text()}")

    def stop(self, *, crash=False):
        """Drop every connection and stop. After a `crash`, the next start replays the log."""
        if self._process is not None:
            self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self._process.wait(_PATIENCE)
            self._process = None  # Only now, so that one that hangs is stopped again at the end.

    def restart(self, *, crash=False):
        self.stop(crash=crash)
        self.start()

    def _initialize(self):
        account = _account()
        (self._folder / "password").write_text(self.password)
        if account:
            for path in (self._folder, self._folder / "password"):
                os.chown(path, account["user"], account["group"])
        options = "--auth=scram-sha-256 --pwfile=password --encoding=UTF8 --no-locale --no-sync"
        result = subprocess.run(
            [self.binaries / "initdb", "-D", "data", "-U", USER, *options.split()],
            cwd=self._folder,
            capture_output=True,
            text=True,
            **account,
        )
        if result.returncode:
            raise RuntimeError(f"initdb failed:\n{result.stderr}")


@contextmanager
def temporary_postgres(*, parent=None, **settings):
    """Start a server with these settings, in a folder under `parent`, and remove it afterwards.

    Raises PostgresUnavailable where there is no server or no driver.
    """
    binaries = find_binaries()
    try:
        import psycopg  # noqa: F401
    except ImportError as error:
        raise PostgresUnavailable("psycopg is absent: install the postgres extra") from error
    # Root's own temporary folder may be closed to the account that runs the server.
    parent = parent or ("/tmp" if _account() else None)
    with tempfile.TemporaryDirectory(prefix="coldsnap-postgres-", dir=parent) as folder:
        server = PostgresServer(binaries, Path(folder), settings)
        with never_outliving_us(server.data / "postmaster.pid", folder):
            try:
                server._initialize()
                server.start()
                yield server
            finally:
                server.stop(crash=True)


def _hash_password_once(server):
    """Still SCRAM, but without the 4,096 rounds that each of thousands of connections would pay."""
    salt = secrets.token_bytes(16)
    salted = hashlib.pbkdf2_hmac("sha256", server.password.encode(), salt, iterations=1)
    stored_key = hashlib.sha256(hmac.digest(salted, b"Client Key", "sha256")).digest()
    server_key = hmac.digest(salted, b"Server Key", "sha256")
    parts = [b64encode(part).decode() for part in (salt, stored_key, server_key)]
    with server.connect() as connection:
        connection.execute("ALTER ROLE {} PASSWORD 'SCRAM-SHA-256$1:{}${}:{}'".format(USER, *parts))


@contextmanager
def postgres_or_skip(**settings):
    """For a pytest fixture: skips where there is no server, but fails in Linux CI."""
    import pytest

    try:
        # Autovacuum would visit each test's database once a minute, in a process of its own.
        settings = {"fsync": "off", "autovacuum": "off", **settings}
        in_memory = os.environ.get("PYTEST_DEBUG_TEMPROOT") == "/dev/shm"
        with temporary_postgres(parent="/dev/shm" if in_memory else None, **settings) as server:
            _hash_password_once(server)
            yield server
    except PostgresUnavailable as reason:
        if os.environ.get("CI", "").lower() in ("true", "1") and sys.platform == "linux":
            pytest.fail(f"CI must run the PostgreSQL tests: {reason}")
        pytest.skip(str(reason))


if __name__ == "__main__":  # Runs a command, such as a Python under Wine, beside an empty database.
    with temporary_postgres(fsync="off") as running:
        given = {"COLDSNAP_TEST_EMPTY_POSTGRES": running.create_database()}
        raise SystemExit(subprocess.call(sys.argv[1:], env=os.environ | given))
