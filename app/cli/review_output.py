"""Plans, receipts and batches, for people and as JSON."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from coldsnap.cli import output
from coldsnap.consolidation import Batch, Change, Plan, Preview, Receipt, Skipped
from coldsnap.consolidation.recall import visible
from coldsnap.ports import ColdsnapError
from coldsnap.reasons import ADVICE

Write = Callable[[str, str | None], None]

_LISTED_IDS = 5
_WHY = {
    "subagent": "a subagent's, whose prompts no human wrote",
    "not-idle": "written to within --idle, or at an unknown time",
    "already-reviewed": "no write since the last review",
    "no-evidence": "no turns yet",
    "undone": "the review was undone; name the Session to review it again",
    "in-doubt": "an interrupted commit may have landed; name the Session to review it again",
    "keeps-failing": "paid for in vain too often; name the Session, or wait a day",
    "limit": "past --limit",
}
_LINE_STYLES = {"+": "green", "-": "red"}


def to_stderr(text: str, style: str | None) -> None:
    output.note(text)


def show_changes(changes: Iterable[Change], write: Write = output.say) -> None:
    for change in changes:
        turns = ", ".join(f"{turn.from_seq}-{turn.to_seq}" for turn in change.evidence)
        write(f"{change.action} {change.name}  (from events {turns})", "bold")
        for line in change.diff():
            write(visible(line.expandtabs(4)), _LINE_STYLES.get(line[:1]))
        write("", None)


def show_plan(plan: Plan, write: Write) -> None:
    changes = output.counted(len(plan.changes), "change")
    write(f"Session {plan.session_id}: {changes} to the memory of {plan.workspace_name}", "cyan")
    write("", None)
    show_changes(plan.changes, write)


def show_receipt(receipt: Receipt) -> None:
    style = "green" if receipt.state in ("committed", "no-change") else "yellow"
    output.say(f"{receipt.state}  {receipt.session_id}  {receipt.review_id}", style)


def show_preview(preview: Preview) -> None:
    turns = output.counted(preview.turns, "turn")
    if preview.too_large:
        what = f"nothing: its {turns} would need more requests than --max-parts"
    elif not preview.turns:
        what = f"nothing: {'no turn is new' if preview.reviewed_turns else 'it has no turns'}"
    else:
        what = (
            f"{turns} and {output.counted(preview.records, 'record')} of {preview.workspace_name}, "
            f"in {output.counted(preview.requests, 'request')} "
            f"of about {preview.request_bytes:,} bytes in all"
        )
    output.say(f"{preview.session_id}: would send {what}")


def note_skipped(skipped: Sequence[Skipped]) -> None:
    by_reason: dict[str, list[str]] = defaultdict(list)
    for skip in skipped:
        if skip.failed:
            output.note(f"Failed on {skip.session_id} ({skip.reason}): {skip.detail}")
        else:
            by_reason[skip.reason].append(skip.session_id)
    advice = {str(code): words.remedy for code, words in ADVICE.items()} | _WHY
    for reason, ids in by_reason.items():
        why = f": {advice[reason]}" if reason in advice else ""
        output.note(f"Skipped {len(ids):,} as {reason}{why}")
        if reason != "already-reviewed":
            more = f" and {len(ids) - _LISTED_IDS:,} more" if len(ids) > _LISTED_IDS else ""
            output.note(f"  {', '.join(ids[:_LISTED_IDS])}{more}")


def refuse(refusal: ColdsnapError, *, as_json: bool) -> int:
    output.note(f"coldsnap: refused ({refusal.code}): {refusal}")
    if as_json:
        output.print_json({"error": {"code": refusal.code, "message": str(refusal)}})
    return output.REFUSED


def receipt_json(receipt: Receipt) -> dict[str, object]:
    fields = {"review_id", "session_id", "state", "attempt"}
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
    return fields
