"""Each reason and refusal in plain words, for the command line and the page."""

from typing import NamedTuple

from coldsnap.ports.errors import RefusalCode


class Advice(NamedTuple):
    why: str
    remedy: str


ADVICE: dict[RefusalCode, Advice] = {
    "live": Advice(
        "An Agent has it open, or it was written a moment ago where locks cannot be seen.",
        "Close it, or quit the Host: DSH's web app keeps a Session open once it has been viewed.",
    ),
    "missing-cwd": Advice(
        "It has no working directory, so it belongs to no Workspace.",
        "Start Sessions in a directory; this one cannot be given one afterwards.",
    ),
    "workspace-unavailable": Advice(
        "Its working directory is not an absolute path, or the memory store cannot use it.",
        "Start Sessions in an absolute path that the memory store accepts.",
    ),
    "unstable": Advice(
        "It changed while it was being looked at, or its id is stored twice.",
        "Try again once it is quiet. If this lasts, look for a second copy of it.",
    ),
    "not-found": Advice(
        "No Session has that id.",
        "`coldsnap list` shows the ids.",
    ),
    "ambiguous": Advice(
        "Several stored Sessions have that id.",
        "`coldsnap doctor` names the copies; keep one.",
    ),
    "inspection-mismatch": Advice(
        "Its log and its listing disagree about its header.",
        "Check that the backend gives the same header for both.",
    ),
}
