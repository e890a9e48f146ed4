"""A store for Python Hosts: SQLite on one machine, PostgreSQL on many."""

from coldsnap.adapters.sql.store import Store, open_store
from coldsnap.adapters.sql.writer import SessionWriter

__all__ = ["SessionWriter", "Store", "open_store"]
