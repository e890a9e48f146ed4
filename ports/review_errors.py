"""The errors of consolidation. Their messages are for the Host; a Browser gets the `code`."""

from coldsnap.ports.errors import ColdsnapError
from coldsnap.ports.plans import Receipt


class ReviewFailed(ColdsnapError):
    """No plan came of a review. `code` is the state of its `receipt`, and it can be retried."""

    def __init__(self, receipt: Receipt) -> None:
        super().__init__(receipt)
        self.code = receipt.state
        self.receipt = receipt

    def __str__(self) -> str:
        return self.receipt.detail


class ModelMissing(ColdsnapError):
    """A review needs a model, and none is configured."""

    code = "model-missing"


class StalePlan(ColdsnapError):
    """The plan is not the stored one: it was altered, discarded or replaced by a newer one."""

    code = "stale-plan"


class ReviewNotFound(ColdsnapError):
    """No receipt has that review id."""

    code = "review-not-found"


class NothingToUndo(ColdsnapError):
    """The review never changed memory."""

    code = "nothing-to-undo"


class UndoConflict(ColdsnapError):
    """The records in `names` have changed since the review, so none of it was undone."""

    code = "undo-conflict"

    def __init__(self, names: tuple[str, ...]) -> None:
        super().__init__(names)
        self.names = names

    def __str__(self) -> str:
        return (
            f"nothing was undone, because these records have changed since the review: "
            f"{', '.join(self.names)}; undo the later review first, or edit them yourself"
        )


class InstructionFileError(ColdsnapError):
    """An instruction file could not be updated, and is as it was."""

    code = "instruction-file"
