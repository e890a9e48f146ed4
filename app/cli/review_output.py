"""Plans, receipts and batches, for people and as JSON."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from coldsnap.cli import output
from coldsnap.consolidation import Batch, Change, Plan, Preview, Receipt, Skipped
from coldsnap.journal.review import why_held_back
from coldsnap.memory.reading import promotion_advice
from coldsnap.ports._internal.text import visible
from coldsnap.ports.sources import AdviceTable
from coldsnap.reasons import CAUSES

Write = Callable[[str, str | None], None]

_LISTED_IDS = 5
# English takes about 4 bytes a token, but code, JSON and other scripts fewer: better too high.
_BYTES_PER_TOKEN = 3
_WHY = {
    "subagent": "a subagent's, whose prompts no human wrote",
    "not-idle": "written to within --idle, or at an unknown time",
    "already-reviewed": "no write since the last review",
    "no-evidence": "no turns yet",
    "undone": "the review was undone; name the Session to review it again",
    "declined": "its plan was declined; --redo with its id reviews it again",
    "waiting": "its plan awaits your answer; give that with `coldsnap consolidate ID`",
    "in-doubt": "an interrupted commit may have landed; name the Session to review it again",
    "keeps-failing": "too many failures were paid for; name the Session, or wait a day",
    "content-refused": "the model's provider refused its content; name the Session to try again",
    "memory-refused": "the model's provider refuses its project's memory; edit or remove a record",
    "empties-workspace": "its plan would delete every record; --allow-empty permits that",
    "forgotten": "its turns were erased with `coldsnap memory forget`, and are not sent again",
    "stopped": "the batch ended early; the next run takes them up",
    "too-old": "nothing new since --since",
    "archived": "left out by --no-archived",
    "excluded": "in a directory that --exclude names",
    "unknown-project": "its directory is gone, and may have been an excluded project's worktree",
    "automated": "a program drove it; name the Session, or pass --automated",
    "limit": "past --limit",
}
# Expected in their thousands, and nothing to act on.
_UNLISTED = (
    "already-reviewed",
    "declined",
    "too-old",
    "archived",
    "excluded",
    "automated",
    "stopped",
)
_LINE_STYLES = {"+": "green", "-": "red"}


def to_stderr(text: str, style: str | None) -> None:
    output.note(text)


def show_changes(changes: Iterable[Change], write: Write = output.say) -> None:
    for change in changes:
        turns = ", ".join(f"{turn.from_seq}-{turn.to_seq}" for turn in change.evidence)
        origin = f"  (from events {turns})" if turns else ""
        if others := [name for name in change.replaces if name != change.name]:
            origin = f"  (in place of {', '.join(others)})"
        write(f"{change.action} {change.name}{origin}{'  (observed)' * change.observed}", "bold")
        for line in change.diff():
            write(visible(line.expandtabs(4)), _LINE_STYLES.get(line[:1]))
        write("", None)


def show_plan(plan: Plan, write: Write) -> None:
    changes = output.counted(len(plan.changes), "change")
    write(f"Session {plan.session_id}: {changes} to the memory of {plan.workspace_name}", "cyan")
    write("", None)
    show_changes(plan.changes, write)
    if plan.held_back:
        write(_held_back(plan), "yellow")
        show_changes(plan.held_back_changes, write)


def _held_back(review: Plan | Receipt) -> str:
    why = why_held_back(review.held_back_changes)
    return f"Held back, because {why}: {', '.join(review.held_back)}"


def show_receipt(receipt: Receipt) -> None:
    style = "green" if receipt.state in ("committed", "no-change") else "yellow"
    output.say(f"{receipt.state}  {receipt.session_id}  {receipt.review_id}", style)


def show_preview(preview: Preview) -> None:
    turns = output.counted(preview.turns, "turn")
    if not preview.turns:
        what = f"nothing: {'no turn is new' if preview.reviewed_turns else 'it has no turns'}"
    else:
        what = (
            f"{turns} and {output.counted(preview.records, 'record')} of {preview.workspace_name}, "
            f"in {output.counted(preview.requests, 'request')} "
            f"of about {preview.request_bytes:,} bytes in all"
        )
    if preview.too_large:
        what += "; that reaches --max-parts, and later runs send the rest"
    output.say(f"{preview.session_id}: would send {what}")


def _total(previews: Sequence[Preview]) -> dict[str, int]:
    size = sum(preview.request_bytes for preview in previews)
    return {
        "sessions": sum(preview.requests > 0 for preview in previews),
        "requests": sum(preview.requests for preview in previews),
        "requestBytes": size,
        "estimatedTokens": -(-size // _BYTES_PER_TOKEN),
    }


def total_in_words(previews: Sequence[Preview]) -> str:
    total = _total(previews)
    words = (
        f"Total: {output.counted(total['requests'], 'request')} for "
        f"{output.counted(total['sessions'], 'Session')}, "
        f"about {total['estimatedTokens']:,} input tokens."
    )
    if unfinished := sum(preview.too_large for preview in previews):
        words += f" Later runs send more of {output.counted(unfinished, 'Session')}."
    return words


def estimate_in_words(previews: Sequence[Preview], sampled: int, sessions: int) -> str:
    """Of all the `sessions`, from the previews of a sample. Empty if nothing would be sent."""
    if not (total := _total(previews))["requests"]:
        return ""
    requests, tokens = (total[key] * sessions // sampled for key in ("requests", "estimatedTokens"))
    basis = f", going by {sampled} of {sessions:,} Sessions" if sampled < sessions else ""
    return (
        f"That would take about {output.counted(requests, 'request')} and {tokens:,} input tokens"
        f"{basis}, and more as memory grows."
    )


def note_growth(previews: Sequence[Preview], max_request_bytes: int) -> None:
    """On a first run memory is empty, so the total alone would promise too little."""
    if (requests := _total(previews)["requests"]) > 1:
        most = requests * max_request_bytes // _BYTES_PER_TOKEN
        output.note(
            "Each request also carries the memory, which grows during the run. If all of them "
            f"reach --max-request-bytes, that is about {most:,} tokens."
        )


def note_outcomes(batch: Batch) -> None:
    """Why each review ended as it did. Those that ended alike share one message."""
    alike: dict[str, list[Receipt]] = defaultdict(list)
    for receipt in batch.receipts:
        for name in (change.name for change in receipt.changes if change.everywhere):
            output.note(promotion_advice(name))
        if receipt.held_back:
            output.note(f"{receipt.session_id}: {_held_back(receipt)}")
            if receipt.held_back_changes:
                show_changes(receipt.held_back_changes, to_stderr)
                output.note(f"To accept that: coldsnap memory accept {receipt.review_id[:15]}")
        elif receipt.cause and receipt.cause in CAUSES:
            alike[receipt.cause].append(receipt)
        elif receipt.detail:
            # The words of an error differ by the path that they name.
            failed = receipt.state == "internal-error" and receipt.cause is None
            alike[receipt.state if failed else receipt.detail].append(receipt)
    for key, receipts in alike.items():
        last = receipts[-1]
        who = last.session_id if len(receipts) == 1 else output.counted(len(receipts), "Session")
        words = last.detail
        if advice := CAUSES.get(key):
            words = f"{advice.why} {advice.remedy} ({key}: {last.detail})"
        output.note(f"{who}: {words}")


def note_skipped(skipped: Sequence[Skipped], advice: AdviceTable) -> None:
    groups: dict[tuple[bool, str], list[Skipped]] = defaultdict(list)
    for skip in skipped:
        groups[skip.failed, skip.reason].append(skip)
    remedies = {str(code): words.remedy for code, words in advice.items()} | _WHY
    for (failed, reason), skips in groups.items():
        if failed:
            _note_failed(reason, skips)
            continue
        why = f": {remedies[reason]}" if reason in remedies else ""
        output.note(f"Skipped {len(skips):,} as {reason}{why}")
        if reason not in _UNLISTED:
            output.note(f"  {_some_ids(skips)}")


def _note_failed(reason: str, skips: Sequence[Skipped]) -> None:
    details = {skip.detail for skip in skips}
    remedy = f" ({_WHY[reason]})" if reason in _WHY else ""
    if len(details) == 1:
        output.note(f"Failed on {_some_ids(skips)} ({reason}): {skips[0].detail}{remedy}")
    elif len(skips) <= _LISTED_IDS:
        for skip in skips:
            _note_failed(reason, [skip])
    else:
        output.note(
            f"Failed on {_some_ids(skips)} ({reason}). The first: {skips[0].detail}{remedy}"
        )


def _some_ids(skips: Sequence[Skipped]) -> str:
    more = f" and {len(skips) - _LISTED_IDS:,} more" if len(skips) > _LISTED_IDS else ""
    return ", ".join(skip.session_id for skip in skips[:_LISTED_IDS]) + more


def receipt_json(receipt: Receipt) -> dict[str, object]:
    fields = {"review_id", "session_id", "state", "attempt"}
    fields |= {name for name in ("cause", "held_back", "declined") if getattr(receipt, name)}
    return receipt.model_dump(by_alias=True, include=fields)


def batch_json(batch: Batch, *, dry_run: bool) -> dict[str, object]:
    fields: dict[str, object] = {
        "receipts": [receipt_json(receipt) for receipt in batch.receipts],
        "skipped": [
            {"sessionId": skip.session_id, "reason": skip.reason} for skip in batch.skipped
        ],
    }
    if dry_run:
        fields["previews"] = [preview.model_dump(by_alias=True) for preview in batch.previews]
        fields["total"] = _total(batch.previews)
    return fields
