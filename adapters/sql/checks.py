"""What `coldsnap doctor` says about a database."""

from collections.abc import Sequence

from coldsnap.adapters.sql.database import Database
from coldsnap.adapters.sql.engine import LocksUnusable
from coldsnap.ports.sources import Problem


async def lock_problems(database: Database) -> Sequence[Problem]:
    """Why no Session could be marked live, or reviewed, over this database. Writes nothing."""
    try:
        await database.check_locks()
    except LocksUnusable:
        cause = "it is behind a transaction pooler, so no lock can be held and no review can run"
        remedy = "give a URL that goes past the pooler as --direct-url, or pool by session"
        return [Problem(path=str(database.engine), cause=cause, remedy=remedy)]
    return []
