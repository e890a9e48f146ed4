"""A found record as the command line and the MCP server give it."""

from coldsnap.memory.search import Hit
from coldsnap.ports._internal.dates import to_date, to_time


def record_json(hit: Hit) -> dict[str, str | None]:
    date = to_date(to_time(hit.date)) if hit.date else None
    return {**hit.record.model_dump(), "scope": hit.scope, "date": date}
