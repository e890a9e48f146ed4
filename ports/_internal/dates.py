"""Dates as models and people read them: ISO 8601 in UTC, from and to epoch milliseconds."""

from datetime import UTC, datetime, timedelta

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


def to_date(time: float | None) -> str | None:
    """None too for a number that is no date, since a log may hold any."""
    if time is None:
        return None
    try:
        moment = _EPOCH + int(time) * _MILLISECOND
    except (OverflowError, ValueError):
        return None
    text = moment.isoformat(timespec="milliseconds" if moment.microsecond else "seconds")
    return text.replace("+00:00", "Z")


def to_time(date: str | datetime) -> int:
    """Raises ValueError for text that is no date. A date without a zone is local time."""
    moment = datetime.fromisoformat(date) if isinstance(date, str) else date
    return (moment.astimezone(UTC) - _EPOCH) // _MILLISECOND
