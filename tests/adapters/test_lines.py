"""The line reading that the file sources share."""

import pytest
import zstandard

from coldsnap import LimitExceeded, Limits
from coldsnap.adapters.homes import lines as lines_module
from coldsnap.adapters.homes.lines import Lines, lines_from_start, open_log

TEXT = "one\n\ntwo\u2028\r\na much longer line\nunfinished".encode()


@pytest.fixture(params=[False, True])
def log(request, tmp_path, monkeypatch):
    """An open log of TEXT, read a few bytes at a time, and whether it is compressed."""
    monkeypatch.setattr(lines_module, "_READ_SIZE", 5)
    monkeypatch.setattr(lines_module, "_PEEK_SIZE", 5)
    (path := tmp_path / "log").write_bytes(zstandard.compress(TEXT) if request.param else TEXT)
    with open_log(str(path)) as (file, _):
        yield file, request.param


def test_lines_end_at_newlines_only_wherever_the_reading_stops(log):
    file, zstd = log
    for stop in (None, *range(len(TEXT) + 2)):
        lines = Lines(file, Limits(), lambda: None, zstd=zstd, stop=stop)
        found = [line for batch in lines for line in batch]
        assert [*found, lines.unfinished] == TEXT[:stop].split(b"\n")
    assert list(lines_from_start(file, Limits(), zstd=zstd)) == TEXT.split(b"\n")[:-1]


def test_the_limits_count_a_whole_line_and_a_sessions_other_files(log):
    file, zstd = log

    def read(already=0, **limits):
        return list(Lines(file, Limits(**limits), lambda: None, zstd=zstd, already=already))

    read(max_event_bytes=18, max_session_bytes=len(TEXT))
    with pytest.raises(LimitExceeded, match="max-event-bytes"):
        read(max_event_bytes=17)
    with pytest.raises(LimitExceeded, match="max-session-bytes"):
        read(already=1, max_session_bytes=len(TEXT))
    with pytest.raises(LimitExceeded, match="max-event-bytes"):
        list(lines_from_start(file, Limits(max_event_bytes=17), zstd=zstd))
