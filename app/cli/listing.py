"""`coldsnap list`"""

import argparse
import time
from collections import Counter

from coldsnap.adapters.dsh import DshHome
from coldsnap.cli import output
from coldsnap.cli.options import add_source_options, connect_from
from coldsnap.ports import Catalog, CatalogRow
from coldsnap.reasons import ADVICE

_STATUS_STYLES = {None: "green", "live": "cyan", "unstable": "yellow"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the catalog's wire form")
    add_source_options(parser)


async def run(args: argparse.Namespace) -> int:
    async with connect_from(args) as connection:
        catalog = await connection.catalog.list()
    if args.json:
        output.print_json_lines([catalog.model_dump_json(by_alias=True).encode()])
    elif not catalog.sessions:
        output.note("There are no Sessions here. Another place can be named with --source.")
    else:
        if output.is_terminal():
            show_table(catalog)
        else:
            _show_lines(catalog)
        eligible = sum(row.eligible for row in catalog.sessions)
        output.note(f"{output.counted(len(catalog.sessions), 'Session')}, {eligible:,} eligible.")
    if isinstance(connection.sessions, DshHome) and (skipped := connection.sessions.passed_over):
        output.note(f"Passed over {output.counted(len(skipped), 'file')}: see `coldsnap doctor`.")
    return output.DONE


def show_table(catalog: Catalog) -> None:
    output.table(
        ["SESSION", "STATUS", "WORKSPACE", "AGE", "TITLE"],
        (
            [
                (row.session_id, None),
                (row.reason or "eligible", _STATUS_STYLES.get(row.reason, "red")),
                (row.workspace_name or "-", None),
                (_age(row), "dim"),
                (_title(row), None),
            ]
            for row in catalog.sessions
        ),
    )
    for reason, number in Counter(row.reason for row in catalog.sessions).items():
        if reason is not None:
            label = output.styled(f"{reason} ({number:,})", _STATUS_STYLES.get(reason, "red"))
            print(f"\n{label}: {ADVICE[reason].why}\n  {ADVICE[reason].remedy}")


def _show_lines(catalog: Catalog) -> None:
    for row in catalog.sessions:
        status, advice = row.reason or "eligible", ADVICE[row.reason] if row.reason else ()
        fields = (row.session_id, status, row.workspace_name or "-", _age(row), _title(row))
        print(*map(output.printable, fields), " ".join(advice), sep="\t")


def _title(row: CatalogRow) -> str:
    marks = ["subagent"] * row.subagent + ["archived"] * row.archived
    if receipt := row.latest_receipt:
        marks.append(receipt.state if receipt.current else f"{receipt.state}, changed since")
    return " ".join([*(f"({mark})" for mark in marks), row.title or "-"])


def _age(row: CatalogRow) -> str:
    seconds = time.time_ns() // 10**9 - (row.modified_at or row.created_at) // 1000
    for unit, length in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= length:
            return f"{seconds // length}{unit}"
    return "now"
