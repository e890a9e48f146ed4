import fcntl
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from types import SimpleNamespace
from unittest.mock import patch

import anyio
import pytest

from coldsnap.adapters.dsh import DshHome
from coldsnap.system import lock_table as locks
from tests.dsh.homes import fingerprint

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc/locks")

HOLDER = """
import fcntl, resource, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
files = [open(path) for path in sys.argv[2:]]
for file in files:
    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
print("ready", flush=True)
while sys.argv[1] == "churn":
    for operation in (fcntl.LOCK_UN, fcntl.LOCK_EX | fcntl.LOCK_NB):
        for file in files:
            fcntl.flock(file, operation)
sys.stdin.read()
"""


@pytest.fixture
def hold(home):
    """Another process takes these Sessions' locks. It dies if one is ever refused."""
    with ExitStack() as stack:

        def start(mode, session_ids):
            paths = [home.write(each).parent / "session.lock" for each in session_ids]
            command = [sys.executable, "-c", HOLDER, mode, *paths]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            process = stack.enter_context(subprocess.Popen(command, **pipes))
            stack.callback(process.kill)
            assert process.stdout.readline() == b"ready\n"
            return process

        yield start


def age(*paths):
    for path in paths:
        os.utime(path, (time.time() - 700,) * 2)


@pytest.mark.anyio
async def test_a_session_is_live_until_its_holder_dies(home, hold):
    home.write("idle")
    holder = hold("keep", ["held"])
    source, before = DshHome(home.path, quiet_for=0), fingerprint(home.path)
    assert await source.live(["held", "idle", "absent"]) == {"held"}
    holder.kill()
    holder.wait()
    assert await source.live(["held", "idle"]) == set()
    assert fingerprint(home.path) == before


def test_no_held_lock_is_missed_among_a_thousand_while_others_come_and_go(home, hold):
    held = [f"held-{number}" for number in range(1000)]
    churned = [f"churned-{number}" for number in range(60)]
    hold("keep", held)
    churners = [hold("churn", churned[:1]), hold("churn", churned[1:])]

    async def probe():
        source = DshHome(home.path, quiet_for=0)
        for _ in range(150):
            assert set(held) - await source.live(held + churned) == set()

    anyio.run(probe)
    assert [churner.poll() for churner in churners] == [None, None], "a writer was refused"


@pytest.mark.anyio
async def test_other_kinds_of_lock_do_not_count(home):
    with open(home.write("s").parent / "session.lock", "w") as file:  # noqa: ASYNC230
        fcntl.lockf(file, fcntl.LOCK_EX)
        assert await DshHome(home.path, quiet_for=0).live(["s"]) == set()


@pytest.mark.anyio
@pytest.mark.parametrize("hidden", [None, "in a container"])
async def test_where_a_lock_cannot_tell_recent_writes_count(home, monkeypatch, hidden):
    monkeypatch.setattr("coldsnap.adapters.dsh.home.why_locks_may_be_hidden", lambda root: hidden)
    source = DshHome(home.path)
    home.write("fresh-v0")
    await source.list_snapshots()  # What a listing saw decides nothing later.
    home.delete("fresh-v0")
    logs = {name: home.write(name) for name in ("fresh", "old", "resumed", "held")}
    logs |= {name: home.write(name, version=0) for name in ("fresh-v0", "old-v0")}
    age(logs["old-v0"], logs["resumed"], *logs["old"].parent.iterdir())
    with home.holding("held"):
        age(*logs["held"].parent.iterdir())
        guessed = {"fresh", "resumed"} if hidden else set()
        assert await source.live(logs) == {"held", "fresh-v0"} | guessed
        assert await DshHome(home.path, quiet_for=0).live(logs) == {"held"}


@pytest.mark.anyio
async def test_without_a_lock_table_recent_writes_count(home, monkeypatch):
    monkeypatch.setattr(locks, "_TABLE", str(home.path / "absent"))
    home.write("fresh")
    age(*home.write("old").parent.iterdir())
    assert await DshHome(home.path).live(["fresh", "old"]) == {"fresh"}


def test_a_real_pid_namespace_is_recognized(home):
    unshare = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    if subprocess.run(["sh", "-c", " ".join([*unshare, "true"])], capture_output=True).returncode:
        pytest.skip("this user cannot make a pid namespace")
    home.write("s")
    command = [*unshare, sys.executable, "-m", "coldsnap"]
    for name, expected in [("doctor", "pid namespace"), ("list", "s\tlive")]:
        assert expected in subprocess.check_output(
            [*command, name, "--source", home.path], text=True
        )


@pytest.fixture
def mounts(tmp_path, monkeypatch):
    (table := tmp_path / "mountinfo").write_bytes(
        b"1 0 8:1 / / rw - ext4 /dev/sda1 rw\n"
        b"2 1 0:5 / /net\\040work rw shared:1 - nfs4 server:/ rw\n"
        b"3 2 0:6 / /net\\040work/tmp rw - tmpfs tmpfs rw\n"
        b"4 1 0:31 /@home /butter rw - btrfs /dev/sda2 rw\n"
        b"5 1 0:32 / /layers rw - overlay overlay rw\n"
    )
    monkeypatch.setattr(locks, "_MOUNTS", str(table))


@pytest.mark.parametrize(
    ("path", "by_stat", "in_table", "expected"),
    [
        ("/lock", (8, 1), (8, 1), True),
        ("/lock", (8, 1), (8, 2), False),
        ("/butter/lock", (0, 47), (0, 31), True),
        ("/butter/lock", (0, 47), (0, 6), False),
        ("/butter/lock", (0, 47), (8, 1), False),
        ("/layers/lock", (0, 48), (8, 1), True),
    ],
)
def test_an_inode_on_another_device_is_another_file(mounts, path, by_stat, in_table, expected):
    held = locks.HeldLocks({7: {os.makedev(*in_table)}})
    with patch("os.stat", return_value=SimpleNamespace(st_ino=7, st_dev=os.makedev(*by_stat))):
        found = held.holds(path)
    assert found is expected


def test_the_file_system_is_that_of_the_deepest_mount(mounts):
    paths = ["/net work/dsh", "/net work/tmp", "/net workshop"]
    assert [locks.mount_of(path).kind for path in paths] == ["nfs4", "tmpfs", "ext4"]
