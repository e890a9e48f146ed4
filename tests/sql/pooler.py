"""A throw-away PgBouncer on loopback, in front of a test server."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
import pytest

from tests.postgres import USER, _account, free_port, never_outliving_us, wait_for

SETTINGS = """
[databases]
{databases}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
"""
POOLS = {
    "transaction": "pool_mode=transaction pool_size=4",
    "single": "pool_mode=transaction pool_size=1",
    "session": "pool_mode=session",
}


@contextmanager
def pooler_or_skip(database):
    """Gives the URL of each of POOLS."""
    program = shutil.which("pgbouncer", path=f"{os.environ.get('PATH', '')}:/usr/sbin")
    if program is None:
        pytest.skip("no pgbouncer on PATH or in /usr/sbin: install PgBouncer")
    server, port = database.server, free_port()
    target = f"host=127.0.0.1 port={server.port} user={USER} password={server.password}"
    lines = [f"{name} = {target} dbname={database.name} {pool}" for name, pool in POOLS.items()]
    urls = {name: f"postgresql://{USER}@127.0.0.1:{port}/{name}" for name in POOLS}

    def answers():
        assert process.poll() is None, "PgBouncer did not start"
        with suppress(psycopg.OperationalError), psycopg.connect(urls["single"]):
            return True

    with tempfile.TemporaryDirectory(dir="/tmp" if _account() else None) as folder:
        os.chmod(folder, 0o755)
        Path(folder, "ini").write_text(SETTINGS.format(databases="\n".join(lines), port=port))
        with (
            never_outliving_us(pid_file := Path(folder, "pid"), folder),
            subprocess.Popen([program, "-q", "ini"], cwd=folder, **_account()) as process,
        ):
            try:
                pid_file.write_text(str(process.pid))
                wait_for(answers, "PgBouncer")
                yield urls
            finally:
                process.kill()
