"""Why a change cannot be made, or taken back."""

from collections.abc import Mapping

from coldsnap.ports.errors import ColdsnapError, TargetConflict
from coldsnap.ports.memory import Workspace


class ReviewNotFound(ColdsnapError):
    """No receipt has that review id."""

    code = "review-not-found"


class NothingToUndo(ColdsnapError):
    """The review never changed memory."""

    code = "nothing-to-undo"


class UndoConflict(ColdsnapError):
    """The records in `names` have changed since the entry, so none of it was undone.

    `later` gives, by name, the id of the entry that changed it. The others were edited by hand.
    """

    code = "undo-conflict"

    def __init__(self, names: tuple[str, ...], later: Mapping[str, str] | None = None) -> None:
        super().__init__(names, later)
        self.names = names
        self.later = dict(later or {})

    def __str__(self) -> str:
        named = (f"{name} (by {self.later.get(name, 'hand')})" for name in self.names)
        first = "undo the later change first, or " if self.later else ""
        return (
            f"nothing was undone, because these records have changed since: "
            f"{', '.join(named)}; {first}edit them yourself"
        )


class RecordNotFound(ColdsnapError):
    """The Workspace has no record of that name."""

    code = "record-not-found"


class RecordExists(ColdsnapError):
    """The Workspace already has a record of that name, or one that says the same."""

    code = "record-exists"


class NothingToMove(ColdsnapError):
    """The old directory has neither records nor history, or is the new one's Workspace."""

    code = "nothing-to-move"


def was_moved(old: Workspace, new: Workspace) -> TargetConflict:
    return TargetConflict(f"the memory of {old.name!r} was moved to {new.name!r}; try again there")
