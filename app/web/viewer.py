"""What the Host's authorization check answers."""

from typing import Literal

from pydantic import StrictBool

from coldsnap.ports.base import Value


class Viewer(Value):
    """What the sender of one request may see and do.

    `workspaces` holds Workspace ids, or is "all". Only "all" shows the Sessions that have no
    Workspace. `may_review` allows proposing, approving, discarding and undoing in what is seen.
    """

    workspaces: frozenset[str] | Literal["all"]
    may_review: StrictBool = False

    def sees(self, workspace_id: str | None) -> bool:
        return self.workspaces == "all" or workspace_id in self.workspaces
