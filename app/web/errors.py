"""All that a Browser is ever told of a failure: a code, and the fixed words for it."""

import logging
from collections.abc import Mapping

from coldsnap.consolidation import ReviewFailed
from coldsnap.ports import BackendError, ColdsnapError
from coldsnap.ports.model import ModelError
from coldsnap.ports.sources import Advice, AdviceTable
from coldsnap.web.access import RequestRefused

log = logging.getLogger("coldsnap.web")

_SEE_LOG = "The server's log has the cause."

# The command line's advice names options that only `consolidate` has, and changes them at once.
MODEL_FAILURES: Mapping[str, Advice] = {
    "key-refused": Advice(
        "The model's endpoint refused the key.",
        "Restart the server with a key that may use this model, in `COLDSNAP_API_KEY`.",
    ),
    "rate-limited": Advice(
        "The model's endpoint is busy, or the account's quota is used up.",
        "Wait a minute and try again. If this lasts, check the quota.",
    ),
    "unreachable": Advice(
        "The model's endpoint could not be reached, or refused the request.",
        "Start it and try again. If it is running, check `--base-url` and `--model`.",
    ),
    "timed-out": Advice(
        "The model did not answer in time.",
        "Try again, or restart the server with a longer `--timeout`.",
    ),
    "context-too-small": Advice(
        "The model's context cannot hold even the smallest request.",
        "Give the model a longer context in its own settings, or choose another model.",
    ),
    "no-usable-reply": Advice(
        "The model answered, but not with a valid proposal.",
        "Try again. If this lasts, choose a model that can call tools.",
    ),
    "request-refused": Advice(
        "The model's endpoint refused the request as invalid.",
        "The server's log has its words. Check `--model` and `--extra-body`.",
    ),
    "content-refused": Advice(
        "The model's provider refused this conversation's content, so it is set aside.",
        "To review it, restart the server with another model.",
    ),
    "memory-refused": Advice(
        "The model's provider refuses this Workspace's memory itself, so nothing is learned here.",
        "Edit or remove the record that trips its filter.",
    ),
    "not-signed-in": Advice(
        "The agent's program is not signed in.",
        "Start it in a terminal, sign in, and try again.",
    ),
    "usage-limit": Advice(
        "The agent's account has reached its usage limit.",
        "Try again once the limit is reset.",
    ),
    "program-too-old": Advice(
        "The agent's program is too old for the flags that keep a review apart from your files.",
        "Update it, and try again.",
    ),
}

DAMAGED_LOGS: Mapping[str, Advice] = {
    "corrupt-session": Advice(
        "The Session's log is damaged.",
        "Restore it from a backup, or move it away. `coldsnap doctor` names the file.",
    ),
    "unsupported-format": Advice(
        "Stored data has a format that this release cannot read.",
        "Upgrade coldsnap. `coldsnap doctor` names the file.",
    ),
    "limit-exceeded": Advice(
        "Stored data is past one of the server's limits.",
        "Restart the server with a higher limit. Its log names the option.",
    ),
}

# These come before a source's advice, which may speak of the command line.
_FIXED: Mapping[str, tuple[int, str]] = {
    "bad-request": (400, "The request is not in the form that this route takes."),
    "bad-name": (400, "A name is a-z and 0-9, joined by single hyphens, and not `memory`."),
    "bad-record": (400, "A record needs some text, and its description must be one line."),
    "unauthorized": (401, "This request is not authorized."),
    "forbidden": (403, "You may look, but you may not do that. Ask whoever runs this Host."),
    "foreign-origin": (403, "Requests from another site are refused."),
    "foreign-host": (403, "This server answers only at its loopback address."),
    "no-route": (404, "Nothing is at this address."),
    "not-found": (404, "No Session has that id."),
    "plan-not-found": (404, "That plan has been answered, or is no longer held. Propose again."),
    "review-not-found": (404, "No review has that id."),
    "workspace-not-found": (404, "No Workspace has that id."),
    "record-not-found": (404, "No record has that name."),
    "wrong-method": (405, "This route does not take that method."),
    "body-too-large": (
        413,
        "The request is past the size limit. `coldsnap memory edit` takes a longer record.",
    ),
    "json-required": (415, "The request must have the content type application/json."),
    "busy": (429, "Too many proposals are running. Try again when one has ended."),
    "ambiguous": (409, "Several stored Sessions have that id. Keep one of them."),
    "model-missing": (409, "No model is configured, so nothing can be proposed."),
    "reviewer-missing": (409, "This Host offers the list alone, without memory or reviews."),
    "history-missing": (409, "This Host offers no search of conversations."),
    "holds-credential": (409, "The text seems to hold a credential. Nothing was written."),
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
    "nothing-to-undo": (409, "That changed nothing, or has been forgotten."),
    "erasure-changed": (409, "Memory has changed since you were shown what would go."),
    "undo-conflict": (
        409,
        "Some of these records have changed since, so nothing was undone.",
    ),
    "record-exists": (409, "A record has that name, or says the same. Edit that one instead."),
    "record-changed": (409, "The record has changed since you opened it. Nothing was written."),
    "masked-text": (
        409,
        "Saving would put `[REDACTED]` in place of what it hides. "
        "Take that out, or use `coldsnap memory edit`.",
    ),
    "cancelled": (409, "The request was cancelled."),
    "evidence-too-large": (
        409,
        "The Session needs more requests than one review may make. Review it again to go on.",
    ),
    "provider-failed": (502, f"The model gave no usable reply. {_SEE_LOG}"),
    "invalid-proposal": (502, f"The model's proposal was invalid twice. {_SEE_LOG}"),
    "backend-error": (
        503,
        f"A store of Sessions or memory has failed. {_SEE_LOG} `coldsnap doctor` says what to do.",
    ),
    "source-not-found": (
        503,
        "The store of Sessions has been moved or deleted. "
        "Put it back, or restart the server with `--source` and its new place.",
    ),
    "source-timeout": (503, "A store of Sessions does not answer. Check its disk or its server."),
    **{code: (503, " ".join(words)) for code, words in DAMAGED_LOGS.items()},
    "unreadable-record": (
        503,
        "A memory file of that name cannot be read, and is not overwritten. "
        "Repair it, or forget it under Memory. `coldsnap doctor` names the file and the fault.",
    ),
    "pipeline-closed": (503, "The Host is shutting down."),
    "internal-error": (500, f"Something went wrong on the server. {_SEE_LOG}"),
}


def errors_for(advice: AdviceTable) -> Mapping[str, tuple[int, str]]:
    """The status and the message of every code."""
    refusals = {str(code): (409, f"{words.why} {words.remedy}") for code, words in advice.items()}
    return {**refusals, **_FIXED}


def explain(error: Exception, advice: AdviceTable) -> tuple[int, dict[str, object]]:
    """The status and the body for a failure. Its own words go to the Host's log alone."""
    errors, code = errors_for(advice), "internal-error"
    if not isinstance(error, ColdsnapError):
        log.error("a request failed unexpectedly", exc_info=error)
    elif isinstance(error, ModelError):
        code = "provider-failed"
    elif error.code in errors:
        code = error.code
    elif isinstance(error, BackendError):  # A Host's own kind, whose code could say anything.
        code = "backend-error"
    status, message = errors[code]
    if status >= 500 and isinstance(error, ColdsnapError):
        log.warning("%s: %s", code, error)
    return status, {"error": {"code": code, "message": message, **_details(error)}}


def _details(error: Exception) -> dict[str, object]:
    if isinstance(error, RequestRefused):
        return error.details
    cause = None
    if isinstance(error, ReviewFailed):
        cause = error.receipt.cause
    elif isinstance(error, ModelError):
        cause = error.cause
    return words_for(cause) if cause and cause in MODEL_FAILURES else {}


def words_for(cause: str) -> dict[str, object]:
    return {"cause": cause, "message": " ".join(MODEL_FAILURES[cause])}
