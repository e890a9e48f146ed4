"""How values are stored.

Text from outside is stored as bytes: PostgreSQL's text cannot hold NUL or a lone surrogate, and
depends on the database's encoding. It is indexed by its digest, since an index entry is bounded.
"""

import os
from hashlib import sha256


def to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def to_text(stored: bytes) -> str:
    return stored.decode("utf-8", "surrogatepass")


def digest_of(text: str) -> bytes:
    return sha256(to_bytes(text)).digest()


def new_stamp() -> bytes:
    """Marks one change. Random, since a counter would repeat after a delete or a restore."""
    return os.urandom(16)


def revision_of(identity: str, stamp: bytes) -> str:
    return f"sql:{identity}:{stamp.hex()}"


def placeholders(count: int) -> str:
    return ", ".join("?" * count)
