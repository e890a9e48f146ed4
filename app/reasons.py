"""Each reason and refusal in plain words, for the command line and the page."""

from collections.abc import Mapping, Sequence

from coldsnap.ports.sources import Advice, AdviceTable, Source

# True of every source. What holds for one kind alone is in that `Source`.
ADVICE: AdviceTable = {
    "live": Advice(
        "An Agent has it open.",
        "Close it, or quit the Host.",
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

# For each `cause` of a receipt that a person can act on.
CAUSES: Mapping[str, Advice] = {
    "key-refused": Advice(
        "The model's endpoint refused the key.",
        "Set COLDSNAP_API_KEY to a key that may use this model.",
    ),
    "rate-limited": Advice(
        "The model's endpoint is busy, or the account's quota is used up.",
        "Check the quota, or try later with a lower --concurrency.",
    ),
    "unreachable": Advice(
        "The model's endpoint could not be reached, or refused the request.",
        "Check that the server runs, and check --base-url or --via, and --model.",
    ),
    "timed-out": Advice(
        "The model did not answer in time.",
        "Raise --timeout, or lower --max-request-bytes or --concurrency.",
    ),
    "context-too-small": Advice(
        "The model's context cannot hold even the smallest request.",
        "Give the model a longer context in its server's settings, or choose another model.",
    ),
    "no-usable-reply": Advice(
        "The model answered, but not with a valid proposal.",
        "Try again, raise an endpoint's --max-output-tokens, or use a model that can call tools.",
    ),
    "request-refused": Advice(
        "The model's endpoint refused the request as invalid.",
        "Read its message, and check --model and --extra-body.",
    ),
    "content-refused": Advice(
        "The model's provider refused this conversation's content, so it is set aside.",
        "It is sent again if it gains a turn, or if you name it, perhaps with another model.",
    ),
    "memory-refused": Advice(
        "The model's provider refuses a project's memory itself, so nothing is learned there.",
        "Edit or remove the record that trips its filter; `coldsnap memory log` has the newest.",
    ),
    "not-signed-in": Advice(
        "The agent's program is not signed in.",
        "Start it and sign in, or name an endpoint in place of --via.",
    ),
    "usage-limit": Advice(
        "The agent's account has reached its usage limit.",
        "Nothing is lost: try again once the limit is reset.",
    ),
    "program-too-old": Advice(
        "The agent's program is too old for the flags that keep a review apart from your files.",
        "Update it, or name an endpoint in place of --via.",
    ),
}


def advice_for(source: Source) -> AdviceTable:
    return {**ADVICE, **source.advice}


def advice_for_kind(sources: Sequence[Source], kind: str) -> AdviceTable:
    """That of the only source, or of the one of this kind. Else what is true of all."""
    fitting = [source for source in sources if source.kind == kind or len(sources) == 1]
    return advice_for(fitting[0]) if fitting else ADVICE
