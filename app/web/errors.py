"""All that a Browser is ever told of a failure: a code, and the fixed words for it."""

import logging
from collections.abc import Mapping

from coldsnap.ports import BackendError, ColdsnapError
from coldsnap.reasons import ADVICE

log = logging.getLogger("coldsnap.web")

_SEE_LOG = "The server's log has the cause."

ERRORS: Mapping[str, tuple[int, str]] = {
    **{str(code): (409, f"{words.why} {words.remedy}") for code, words in ADVICE.items()},
    "bad-request": (400, "The request is not in the form that this route takes."),
    "unauthorized": (401, "This request is not authorized."),
    "forbidden": (403, "You may look, but you may not review."),
    "foreign-origin": (403, "Requests from another site are refused."),
    "foreign-host": (403, "This server answers only at its loopback address."),
    "no-route": (404, "Nothing is at this address."),
    "not-found": (404, "No Session has that id."),
    "plan-not-found": (404, "The server does not hold that plan. Propose again."),
    "review-not-found": (404, "No review has that id."),
    "workspace-not-found": (404, "No Workspace has that id."),
    "wrong-method": (405, "This route does not take that method."),
    "body-too-large": (413, "The request body is past the size limit."),
    "json-required": (415, "The request must have the content type application/json."),
    "busy": (429, "Too many proposals are running. Try again when one has ended."),
    "ambiguous": (409, "Several stored Sessions have that id. Keep one of them."),
    "model-missing": (409, "No model is configured, so nothing can be proposed."),
    "reviewer-missing": (409, "This Host offers the list alone, without memory or reviews."),
    "stale-plan": (409, "The plan was discarded or replaced by a newer one. Propose again."),
    "source-changed": (
        409,
        "The Session has changed or become live since this was proposed. Nothing was written.",
    ),
    "target-conflict": (
        409,
        "The Workspace's memory has changed in the meantime. Nothing was written.",
    ),
    "empties-workspace": (
        409,
        "The plan deletes every record of the Workspace, which needs its own consent.",
    ),
    "nothing-to-undo": (409, "That review changed nothing."),
    "undo-conflict": (
        409,
        "Some of these records have changed since the review, so nothing was undone. "
        "Undo the later review first.",
    ),
    "cancelled": (409, "The request was cancelled."),
    "evidence-too-large": (409, "The Session needs more requests than the server allows."),
    "provider-failed": (502, f"The model gave no usable reply. {_SEE_LOG}"),
    "invalid-proposal": (502, f"The model's proposal was invalid twice. {_SEE_LOG}"),
    "backend-error": (503, f"A store of Sessions or memory has failed. {_SEE_LOG}"),
    "source-not-found": (503, f"The store of Sessions is not where it was. {_SEE_LOG}"),
    "corrupt-session": (503, f"The Session's log is damaged. {_SEE_LOG}"),
    "limit-exceeded": (503, f"Stored data is past one of the server's limits. {_SEE_LOG}"),
    "unsupported-format": (503, "Stored data has a format that this release cannot read."),
    "unreadable-record": (503, f"A memory file that cannot be read is in the way. {_SEE_LOG}"),
    "pipeline-closed": (503, "The Host is shutting down."),
    "internal-error": (500, f"Something went wrong on the server. {_SEE_LOG}"),
}


class Refusal(ColdsnapError):
    """An answer that the page's own rules give."""

    def __init__(self, code: str) -> None:
        super().__init__(code)
        self.code = code


def explain(error: Exception) -> tuple[int, dict[str, object]]:
    """The status and the body for a failure. Its own words go to the Host's log alone."""
    code = "internal-error"
    if not isinstance(error, ColdsnapError):
        log.error("a request failed unexpectedly", exc_info=error)
    elif error.code in ERRORS:
        code = error.code
    elif isinstance(error, BackendError):  # A Host's own kind, whose code could say anything.
        code = "backend-error"
    status, message = ERRORS[code]
    if status >= 500 and isinstance(error, ColdsnapError):
        log.warning("%s: %s", code, error)
    return status, {"error": {"code": code, "message": message}}
