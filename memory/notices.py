"""What a person should hear of, though it fails no call."""

from dataclasses import dataclass, field

from coldsnap.runtime.telemetry import code_of, logger


@dataclass
class Notices:
    """Each is kept once. They may name paths, so the log gets only the code of a failure."""

    failed: bool = False
    """Whether something that was due is not done, such as a block that is out of date."""
    _notes: dict[str, None] = field(default_factory=dict)
    _warnings: dict[str, bool] = field(default_factory=dict)

    @property
    def has_notes(self) -> bool:
        return bool(self._notes)

    def note(self, text: str) -> None:
        self._notes[text] = None

    def warn(self, *texts: str) -> None:
        """A warning is given out only the first time."""
        for text in texts:
            self._warnings.setdefault(text, False)

    def fail(self, what: str, error: Exception) -> None:
        logger("memory").warning("%s (%s)", what, code_of(error))
        self.note(f"coldsnap: {what}: {error}")
        self.failed = True

    def take(self) -> list[str]:
        """Those since the last call."""
        fresh = [text for text, given in self._warnings.items() if not given]
        notes, self._notes = self._notes, {}
        self._warnings.update(dict.fromkeys(fresh, True))
        return [*notes, *fresh]
