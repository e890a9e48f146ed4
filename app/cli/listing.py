"""`coldsnap list`"""

import re
import time
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence

import click

from coldsnap.cli import output
from coldsnap.cli.config import Options, flag
from coldsnap.cli.options import JsonOptions, SourceOptions, connect_from, count, directory
from coldsnap.cli.sessions import DirectoryFilter, cwds_of, shortened, workspace_labels
from coldsnap.journal.queries import waiting_reviews
from coldsnap.ports import BackendError, Catalog, CatalogRow, JournalDamaged
from coldsnap.ports._internal.text import printable
from coldsnap.ports.sources import Source
from coldsnap.reasons import advice_for_kind
from coldsnap.sources import KINDS
from coldsnap.wiring import Connection

_STATUS_STYLES = {None: "green", "live": "cyan", "unstable": "yellow"}
_ACCENTS = re.compile("[\u0300-\u036f]")
_SETTLED = ("committed", "no-change", "undone", "declined", "forgotten")


class _ListFilters(Options, heading="Only Sessions"):
    kind: tuple[str, ...] = flag(type=click.Choice(list(KINDS)), help="of this kind of source")
    cwd: str | None = flag(
        type=directory, metavar="DIR", help="that ran in or below this directory"
    )
    query: str | None = flag(help="with these words in the title, Workspace name or id")
    needs_review: bool = flag(
        help="that are eligible, no subagent's, and not reviewed since their last write"
    )
    limit: int | None = flag(type=count, metavar="N", help="that are the newest N")


class ListOptions(JsonOptions, _ListFilters, SourceOptions):
    pass


async def run(options: ListOptions) -> int:
    async with connect_from(options, find=True) as connection:
        catalog = await connection.catalog.list()
        waiting = []
        try:
            waiting = await connection.reviews.read(waiting_reviews)
        except JournalDamaged as error:
            output.note(f"warning: no review is shown, since {error}")
        except BackendError:
            pass  # No receipts were asked of a store that could not be opened.
        labelled = options.query or not options.json
        labels = await workspace_labels(connection, catalog.sessions) if labelled else {}
        rows = await _chosen(connection, catalog.sessions, labels, options)
    if waiting:
        plans = output.counted(len(waiting), "plan")
        ids = ", ".join(review.header.id for review in waiting[:5]) + ", ..." * (len(waiting) > 5)
        output.note(
            f"{plans} waiting for your answer, which `coldsnap consolidate` asks for: {ids}"
        )
    if options.json:
        shown = catalog.model_copy(update={"sessions": tuple(rows)})
        output.print_json_lines([shown.model_dump_json(by_alias=True).encode()])
    elif not catalog.sessions:
        output.note("There are no Sessions here. Another place can be named with --source.")
    else:
        if not output.is_terminal():
            _show_lines(rows, connection.sources, labels)
        elif rows:
            show_table(catalog, connection.sources, rows, labels)
        part = f"{len(rows):,} of " if len(rows) < len(catalog.sessions) else ""
        eligible = sum(row.eligible for row in rows)
        total = output.counted(len(catalog.sessions), "Session")
        output.note(f"{part}{total}, {eligible:,} eligible.")
    note_unavailable(catalog)
    reports = (source.diagnostics for source in connection.sources)
    if skipped := sum(len(report.passed_over()) for report in reports if report):
        output.note(f"Passed over {output.counted(skipped, 'file')}: see `coldsnap doctor`.")
    return output.DONE


def note_unavailable(catalog: Catalog) -> None:
    for source in catalog.unavailable:
        output.note(
            f"A {source.kind} source is unavailable ({source.code}), so its Sessions are "
            "missing: see `coldsnap doctor`."
        )


async def _chosen(
    connection: Connection,
    rows: Sequence[CatalogRow],
    labels: Mapping[str, str],
    options: ListOptions,
) -> Sequence[CatalogRow]:
    if options.kind:
        rows = [row for row in rows if row.source in options.kind]
    if options.needs_review:
        rows = [row for row in rows if _needs_review(row)]
    if options.query:
        words = _folded(options.query).split()
        texts = (_folded(f"{r.title or ''} {_workspace(r, labels)} {r.session_id}") for r in rows)
        rows = [r for r, text in zip(rows, texts, strict=True) if all(w in text for w in words)]
    if options.cwd:
        folder, cwds = DirectoryFilter(connection, [options.cwd]), await cwds_of(connection)
        rows = [row for row in rows if await folder.hold(row, cwds.get(row.session_id))]
    return rows[: options.limit]


def _needs_review(row: CatalogRow) -> bool:
    receipt = row.latest_receipt
    reviewed = receipt is not None and receipt.current and receipt.state in _SETTLED
    return row.eligible and not row.subagent and not reviewed


def _folded(text: str) -> str:
    """Without case and accents."""
    return _ACCENTS.sub("", unicodedata.normalize("NFKD", text)).casefold()


def show_table(
    catalog: Catalog,
    sources: Sequence[Source] = (),
    rows: Sequence[CatalogRow] | None = None,
    labels: Mapping[str, str] | None = None,
) -> None:
    """`rows` are those to show. A short id is unique in the whole catalog."""
    rows = catalog.sessions if rows is None else rows
    short = shortened(row.session_id for row in catalog.sessions)
    several = len(sources) > 1
    output.table(
        ["SESSION", *["SOURCE"] * several, "STATUS", "WORKSPACE", "AGE", "TITLE"],
        (
            [
                (short[row.session_id], None),
                *[(row.source, "dim")] * several,
                (row.reason or "eligible", _STATUS_STYLES.get(row.reason, "red")),
                (_workspace(row, labels or {}), None),
                (_age(row), "dim"),
                (_title(row), None),
            ]
            for row in rows
        ),
    )
    reasons = Counter(
        (row.reason, advice_for_kind(sources, row.source)[row.reason]) for row in rows if row.reason
    )
    for (reason, advice), number in reasons.items():
        label = output.styled(f"{reason} ({number:,})", _STATUS_STYLES.get(reason, "red"))
        print(f"\n{label}: {advice.why}\n  {advice.remedy}")


def _show_lines(
    rows: Sequence[CatalogRow], sources: Sequence[Source], labels: Mapping[str, str]
) -> None:
    for row in rows:
        status = row.reason or "eligible"
        words = advice_for_kind(sources, row.source)[row.reason] if row.reason else ()
        fields = (row.session_id, status, _workspace(row, labels), _age(row), _title(row))
        print(*map(printable, fields), " ".join(words), sep="\t")


def _workspace(row: CatalogRow, labels: Mapping[str, str]) -> str:
    return labels.get(row.workspace_id or "") or row.workspace_name or "-"


def _title(row: CatalogRow) -> str:
    marks = [mark for mark in ("subagent", "automated", "archived") if getattr(row, mark)]
    if receipt := row.latest_receipt:
        # A Session that was forgotten before any review has no revision to compare with.
        changed = not receipt.current and receipt.state != "forgotten"
        marks.append(f"{receipt.state}, changed since" if changed else receipt.state)
    return " ".join([*(f"({mark})" for mark in marks), row.title or "-"])


def _age(row: CatalogRow) -> str:
    seconds = time.time_ns() // 10**9 - (row.modified_at or row.created_at) // 1000
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= length:
            return f"{seconds // length}{unit}"
    return "now"
