"""Records as a Browser sees them. Memory may have been edited by hand, so it is redacted too."""

from hashlib import sha256

from coldsnap.evidence.redaction import redact
from coldsnap.memory import Forgotten
from coldsnap.ports import MemoryRecord


def masked(record: MemoryRecord) -> MemoryRecord:
    update = {"description": redact(record.description), "content": redact(record.content)}
    return record.model_copy(update=update)


def tag_of(shown: MemoryRecord) -> str:
    """Names one version of a masked record. Of the stored one, it could confirm a guess."""
    return sha256(shown.model_dump_json().encode()).hexdigest()[:32]


def tag_of_erasure(planned: Forgotten) -> str:
    """Names what a forgetting would take."""
    parts = planned.removed, planned.restored, planned.later, planned.entries
    return sha256(repr([sorted(each) for each in parts]).encode()).hexdigest()[:32]
