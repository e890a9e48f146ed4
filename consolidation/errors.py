"""The errors of consolidation. Their messages are for the Host; a Browser gets the `code`."""

from coldsnap.consolidation.results import Receipt
from coldsnap.ports.errors import ColdsnapError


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
