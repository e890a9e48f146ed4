import json
import random
import subprocess
import sys
import time
from contextlib import suppress

import anyio
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

import coldsnap
from coldsnap import ColdsnapError, CorruptSession, LimitExceeded, Limits
from coldsnap.adapters.dsh import log as log_module
from coldsnap.adapters.dsh.layout import newest_logs
from coldsnap.adapters.dsh.log import read_log
from coldsnap.adapters.homes.lines import LogChanged
from tests.dsh.homes import append, frame, line, rows
from tests.strategies import json_values

either_encoding = pytest.mark.parametrize("compressed", [True, False], ids=["zstd", "plain"])
TURN_END = line({"type": "turn/end", "seq": 3, "time": 1, "data": {}})


def read(log, checkpoint=lambda: None, **limits):
    return read_log(str(log), newest_logs(log.name)[0], Limits(**limits), checkpoint)


def events(log, **limits):
    return [event.to_dict() for event in read(log, **limits).events]


@either_encoding
@pytest.mark.parametrize("version", [0, 3, 4])
def test_events_come_back_as_stored(home, compressed, version):
    stored = rows(3, kind="never/heard-of")
    stored[0]["data"] = ["\u2028\u0085\0", "lone \ud83d", 10**30, 1.5, None]
    stored[1] |= {"unknown": {"key": 1}, "sourceEventSeqs": [0], "type": "turn/end"}
    stored[2] |= {"data": random.Random(0).randbytes(400_000).hex(), "type": "\udc00"}
    assert events(home.write("s", stored, version=version, compressed=compressed)) == stored


@either_encoding
def test_invalid_utf8_reads_as_the_replacement_character(home, compressed):
    log = home.write(
        "s", b'{"type":"a\xff","seq":0,"time":1,"data":"b\xc3"}\n', compressed=compressed
    )
    [event] = read(log).events
    assert (event.type, event.data) == ("a\ufffd", "b\ufffd")


def test_seq_ranges_are_expanded(home):
    stored = rows(11)
    stored[10]["sourceEventSeqs"] = [1, [3, 6], 9]
    assert events(home.write("s", stored))[10] == stored[10] | {
        "sourceEventSeqs": [1, 3, 4, 5, 6, 9]
    }


def packed(kind, seq0, **data):
    return {
        "type": kind,
        "seq0": seq0,
        "time0": 50,
        "data": {"turn": 1, "step": 2, "index": 0} | data,
    }


def test_packed_rows_of_v0_are_expanded(home):
    stored = [
        packed("text-chunks", 0, dt=[3, -1], texts=["a", "b", "c"]),
        packed("reasoning-chunks", 3, dt=[], texts=["r"]),
        packed("tool-call-chunks", 4, dt=[], args=["{"], id="c1", name="bash"),
        packed("tool-call-chunks", 5, dt=[], args=["}"], id="c1"),
    ]
    chunks = [
        (50, {"type": "text-delta", "text": "a"}),
        (53, {"type": "text-delta", "text": "b"}),
        (52, {"type": "text-delta", "text": "c"}),
        (50, {"type": "reasoning-delta", "text": "r"}),
        (50, {"type": "tool-call-delta", "id": "c1", "name": "bash", "argumentsDelta": "{"}),
        (50, {"type": "tool-call-delta", "id": "c1", "argumentsDelta": "}"}),
    ]
    at = {"turn": 1, "step": 2}
    assert events(home.write("s", stored, version=0)) == [
        {
            "type": "assistant/chunk",
            "seq": seq,
            "time": time,
            "data": at | {"chunk": chunk | {"index": 0}},
        }
        for seq, (time, chunk) in enumerate(chunks)
    ]
    with pytest.raises(CorruptSession, match="no seq"):
        read(home.write("t", stored, version=4))


def test_a_fork_knows_how_much_it_inherited(home):
    stored = rows(7)
    for seq, data in [(1, {"inherited": True}), (3, {"inherited": True}), (5, {})]:
        stored[seq] |= {"type": "session/end-seed", "data": data}
    assert read(home.write("v4", stored, isSeeded=True)).inherited == 3
    assert read(home.write("v0", rows(7), version=0, seedLength=4)).inherited == 4
    with pytest.raises(CorruptSession, match="fork"):
        read(home.write("unmarked", rows(7), isSeeded=True))


@either_encoding
def test_a_log_cut_at_every_offset_is_a_prefix_or_an_error(home, compressed):
    stored, log = rows(12), home.write("s", compressed=compressed)
    whole_by = {log.stat().st_size: 0}
    for start in range(0, 12, 3):
        append(log, stored[start : start + 3])
        whole_by[log.stat().st_size] = start + 3
    content = log.read_bytes()
    for size in range(len(content) + 1):
        log.write_bytes(content[:size])
        if size < min(whole_by):
            with pytest.raises(CorruptSession):
                read(log)
            continue
        found = events(log)
        # A frame that lacks only its checksum still gives its rows.
        complete = max(count for end, count in whole_by.items() if end <= size + 4 * compressed)
        assert found == stored[: len(found)]
        assert len(found) == (complete if compressed else content[:size].count(b"\n") - 1)


def test_the_whole_blocks_of_a_torn_frame_are_kept(home):
    stored = rows(20_000)
    log = home.write("s", stored)
    log.write_bytes(log.read_bytes()[:-2000])
    found = events(log)
    assert 10_000 < len(found) < 20_000
    assert found == stored[: len(found)]


def test_a_flipped_bit_never_silently_drops_a_later_frame(home):
    stored, log = rows(9), home.write("s", rows(3))
    append(log, stored[3:6])
    last_frame = log.stat().st_size
    append(log, stored[6:])
    content = log.read_bytes()
    for bit in range(last_frame * 8):
        damaged = bytearray(content)
        damaged[bit // 8] ^= 1 << bit % 8
        log.write_bytes(damaged)
        with suppress(CorruptSession):
            assert events(log) == stored, bit


@pytest.mark.parametrize(
    "tail",
    [
        b"\0" * 4,
        b"\0" * 4096,
        b"\x50\x2a\x4d\x18\0\0\0\0",
        frame(line(rows(1, 2)[0]))[:-4] + b"nope",
    ],
    ids=["zeros", "a page of zeros", "skippable frame", "bad checksum"],
)
def test_a_bad_frame_is_corrupt_and_says_where(home, tail):
    log = home.write("s", rows(2))
    content = log.read_bytes()
    log.write_bytes(content + tail)
    with pytest.raises(CorruptSession, match=f"at byte {len(content)}\\b"):
        read(log)


BAD_ROWS = [
    b"{nope\n",
    b"\n",
    b"[]\n",
    line(rows(1, 3)[0]),
    line(rows(1, 1)[0]),
    line({"type": "a", "seq": 2, "time": 1}),
    line({"type": "a", "seq": 2, "data": {}}),
    line({"type": 5, "seq": 2, "time": 1, "data": {}}),
    b'{"type":"a","seq":2,"time":1,"data":NaN}\n',
    line(rows(1, 2)[0] | {"sourceEventSeqs": [[1, 0]]}),
    line(packed("text-chunks", 2, dt=[], texts=["a", "b"])),
]


@pytest.mark.parametrize("row", BAD_ROWS)
def test_a_bad_row_is_corrupt_unless_it_is_a_plain_logs_torn_tail(home, row):
    compressed, plain = (
        home.write(str(z), rows(2), version=0, compressed=z) for z in (True, False)
    )
    append(compressed, row)
    append(plain, row + line(rows(1, 2)[0]))
    assert events(plain) == rows(2)
    with pytest.raises(CorruptSession, match="only up to line 4"):
        read_log(str(plain), 0, Limits(), lambda: None, strict=True)
    append(plain, TURN_END)
    for log in (compressed, plain):
        with pytest.raises(CorruptSession, match="line 4, where event 2 is due"):
            read(log)


def test_a_whole_frame_must_end_its_line(home):
    with pytest.raises(CorruptSession, match="middle of a line"):
        read(home.write("s", line(rows(1)[0])[:-1]))


def test_a_write_during_the_reading_is_noticed(home):
    log, writes = home.write("s", rows(1)), [rows(1, 1)]
    with pytest.raises(LogChanged):
        read(log, lambda: writes and append(log, writes.pop()))


@either_encoding
def test_each_limit_is_exact(home, compressed):
    stored = rows(3)
    stored[1]["data"] = json.loads("[" * 199 + '"[{\\"["' + "]" * 199)
    log = home.write("s", stored, compressed=compressed)
    sizes = [len(line(row)) for row in stored]
    exact = {"max_session_bytes": sum(sizes), "max_event_bytes": sizes[1] - 1, "max_depth": 200}
    assert events(log, **exact) == stored
    for name, value in exact.items():
        with pytest.raises(LimitExceeded, match=f"--{name.replace('_', '-')}"):
            read(log, **{name: value - 1})


def bomb(log, batches):
    with open(log, "ab") as file:
        with zstandard.ZstdCompressor(level=1, write_checksum=True).stream_writer(file) as frames:
            for batch in batches:
                frames.write(batch)


def megabyte_rows(count):
    filler = b"x" * 2**20
    return (b'{"type":"a","seq":%d,"time":1,"data":"%b"}\n' % (seq, filler) for seq in range(count))


BOMBS = {
    "max-session-bytes": lambda log: bomb(log, megabyte_rows(2100)),
    "max-event-bytes": lambda log: bomb(log, [b"x" * 2**20] * 900),
    "max-event-bytes (a range)": lambda log: append(
        log, [rows(1)[0] | {"sourceEventSeqs": [[0, 10**12]]}]
    ),
    "max-session-bytes (ranges)": lambda log: append(
        log, [row | {"sourceEventSeqs": [[0, 25_000_000]]} for row in rows(12)]
    ),
    "max-session-bytes (packed)": lambda log: append(
        log, [packed("tool-call-chunks", 0, id="x" * 2**20, args=[""] * 3000, dt=[0] * 2999)]
    ),
    "max-depth": lambda log: append(log, b"[" * 10**7 + b"\n"),
    "max-header-bytes": lambda log: (log.unlink(), bomb(log, [b" " * 2**20] * 900)),
}


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_DATA as Linux enforces it")
@pytest.mark.parametrize("kind", BOMBS)
def test_a_bomb_is_refused_under_a_cap_on_memory_and_time(home, kind):
    BOMBS[kind](home.write("s", version=0))
    capped = ["sh", "-c", 'ulimit -d 300000 && ulimit -t 30 && exec "$@"', "sh", sys.executable]
    command = [*capped, "-m", "coldsnap", "prepare", "s", "--source", home.path, "--quiet-for", "0"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert f"--{kind.split()[0]}" in result.stderr
    assert len(result.stderr.splitlines()) == 1


def test_a_log_that_only_looks_like_a_bomb_is_read_whole(home):
    bomb(log := home.write("s"), megabyte_rows(40))
    assert [len(event.data) for event in read(log).events] == [2**20] * 40


ROW_KEYS = ["type", "seq", "time", "data", "seq0", "time0", "sourceEventSeqs"]
DATA_KEYS = ["turn", "step", "index", "dt", "texts", "args", "id", "inherited"]
mutations = st.dictionaries(st.sampled_from(ROW_KEYS), json_values, max_size=2)
payloads = st.dictionaries(st.sampled_from(DATA_KEYS), json_values, max_size=2)
kinds = st.sampled_from(["text-chunks", "tool-call-chunks", "session/end-seed", "note"])


@settings(max_examples=400)
@given(kinds, payloads, mutations, st.booleans(), st.binary(max_size=8), st.integers(0, 400))
def test_the_parser_raises_only_our_errors(home, kind, payload, mutation, zstd, noise, at):
    row = packed(
        kind, 0, **{"dt": [1], "texts": ["a", "b"], "args": ["a", "b"], "id": "c"} | payload
    )
    row |= {} if "chunks" in kind else {"seq": 0, "time": 1}
    log = home.write("s", [row | mutation], version=0, compressed=zstd)
    content = log.read_bytes()
    for variant in (content, content[:at] + noise + content[at + len(noise) :]):
        log.write_bytes(variant)
        with suppress(ColdsnapError):
            found = events(log, max_event_bytes=2**20)
            assert [event["seq"] for event in found] == list(range(len(found)))


@pytest.mark.anyio
async def test_drift_stops_the_reading_thread(home, monkeypatch):
    log, batches, real_add = (
        home.write("s", rows(100_000), compressed=False),
        [],
        log_module.EventBuilder.add,
    )

    def add(self, lines):
        batches.append(lines)
        append(log, rows(1, 100_000))
        with suppress(BaseException):  # Hold this batch until the cancellation has come.
            while True:  # On asyncio, a `from_thread.run` would miss one that came just before.
                anyio.from_thread.check_cancelled()
                time.sleep(0.001)
        real_add(self, lines)

    monkeypatch.setattr(log_module.EventBuilder, "add", add)
    async with coldsnap.connect(home.path, quiet_for=0, drift_interval=0.001) as pipeline:
        with pytest.raises(coldsnap.SessionRefused, match="changed"):
            await pipeline.consolidator.prepare("s")
    assert len(batches) == 1


@either_encoding
def test_a_row_too_deep_for_python_is_never_taken_for_a_torn_tail(home, compressed):
    row = b'{"type":"a","seq":0,"time":1,"data":%b}\n' % (b"[" * 200_000 + b"]" * 200_000)
    with pytest.raises(LimitExceeded, match="line 2 nests deeper than Python can read"):
        read(home.write("s", row, compressed=compressed), max_depth=10**6)


def test_a_damaged_frame_descriptor_is_never_taken_for_a_torn_tail(home):
    log = home.write("s")
    descriptor = log.stat().st_size + 4
    for start in range(0, 300, 100):
        append(log, rows(100, start))
    damaged = bytearray(log.read_bytes())
    for value in range(256):
        damaged[descriptor] = value
        log.write_bytes(damaged)
        with suppress(CorruptSession):
            assert events(log) == rows(300), value
