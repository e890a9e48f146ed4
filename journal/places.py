"""The store's notes of directories and moves. Their fields are a stored format."""

import msgspec

from coldsnap.ports.memory import Workspace


class Place(msgspec.Struct):
    """A Workspace and its directory."""

    key: str
    id: str
    name: str
    directory: str

    @property
    def workspace(self) -> Workspace:
        return Workspace(key=self.key, id=self.id, name=self.name)


class Places(msgspec.Struct):
    moved: dict[str, Place] = msgspec.field(default_factory=dict)
    """By Workspace id, where its memory went."""
    merged: dict[str, list[Place]] = msgspec.field(default_factory=dict)
    """By Workspace id, all that were ever moved into it."""
    checkouts: dict[str, str] = msgspec.field(default_factory=dict)
    """By a checkout's directory, that of its repository's main checkout."""

    def former(self, workspace_id: str) -> list[Workspace]:
        return [place.workspace for place in self.merged.get(workspace_id, ())]

    def leading_to(self, workspace_id: str) -> list[Workspace]:
        """Those of the former ones that have not been taken for another project since."""
        led = {at for at, to in self.moved.items() if to.id == workspace_id}
        return [each for each in self.former(workspace_id) if each.id in led]

    def move(self, old: Place, new: Place) -> None:
        self.moved = {at: new if to.id == old.id else to for at, to in self.moved.items()}
        self.moved[old.id] = new
        self.moved.pop(new.id, None)
        merged = old, *self.merged.get(old.id, ()), *self.merged.get(new.id, ())
        self.merged[new.id] = list({each.id: each for each in merged if each.id != new.id}.values())


class Copy(msgspec.Struct):
    """How a move copies the records of one `revision` to the Workspace `target`, under `token`.

    The revision and the keys are digests, so that forgetting has nothing to erase here.
    """

    token: str = ""
    revision: str = ""
    target: str = ""
    order: int = 0
    suffixes: dict[str, int] = msgspec.field(default_factory=dict)
    """The number that each record gets whose name is taken."""
    loose: dict[str, int | None] = msgspec.field(default_factory=dict)
    """The date of each record that no entry explains."""
