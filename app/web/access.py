"""Who is asking, and how the page's own rules say no."""

from typing import Literal

from pydantic import StrictBool

from coldsnap.ports import ColdsnapError
from coldsnap.ports._internal.values import Value


class Viewer(Value):
    """What the sender of one request may see and do. Each right holds within what is seen.

    `workspaces` holds Workspace ids, or is "all". Only "all" shows what belongs to no one
    Workspace: Sessions without one, global memory, unreadable logs and the service's status.

    `may_review` allows proposing, approving, discarding and undoing, and reading cited turns.
    `may_edit` allows adding, editing and removing records, and undoing that. `may_forget` allows
    erasing for good.
    """

    workspaces: frozenset[str] | Literal["all"]
    may_review: StrictBool = False
    may_edit: StrictBool = False
    may_forget: StrictBool = False

    def sees(self, workspace_id: str | None) -> bool:
        return self.workspaces == "all" or workspace_id in self.workspaces


class Refusal(ColdsnapError):
    """An answer that the page's own rules give. `details` are sent to the Browser as they are."""

    def __init__(self, code: str, **details: object) -> None:
        super().__init__(code)
        self.code = code
        self.details = details


def require(right: bool) -> None:
    if not right:
        raise Refusal("forbidden")
