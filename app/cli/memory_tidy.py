"""`coldsnap memory tidy`"""

import sys

from coldsnap.cli import output
from coldsnap.cli.config import UsageError, flag
from coldsnap.cli.memory import opened
from coldsnap.cli.model import HOW_TO_NAME_A_MODEL, cancelling_on_sigterm, model_from
from coldsnap.cli.options import MemoryOptions, ModelOptions, one_of
from coldsnap.cli.review_output import show_changes
from coldsnap.consolidation import Tidier, TidyPlan, Usage
from coldsnap.memory import GLOBAL


class TidyOptions(ModelOptions, MemoryOptions):
    is_global: bool = flag("--global", help="tidy global memory")
    dry_run: bool = flag(help="say what would be sent")
    yes: bool = flag("--yes", "-y", help="commit without asking")


async def run(options: TidyOptions) -> int:
    one_of({"--dry-run": options.dry_run, "--yes": options.yes})
    if not (options.yes or options.dry_run or (sys.stdin and sys.stdin.isatty())):
        raise UsageError("there is no terminal to ask on: pass --yes or --dry-run")
    model = None if options.dry_run else model_from(options)
    if model is None and not options.dry_run:
        raise UsageError(f"no model is configured: {HOW_TO_NAME_A_MODEL}")
    async with cancelling_on_sigterm(options), opened(options, changes=bool(model)) as memory:
        workspace = GLOBAL if options.is_global else memory.workspace
        tidier = Tidier(memory.manager, model, max_request_bytes=options.max_request_bytes)
        if options.dry_run:
            _show_preview(await tidier.preview(workspace))
            return output.DONE
        with output.progress("Requests") as advance:
            plan = await tidier.propose(
                workspace, on_progress=lambda now: advance(now.done, now.total)
            )
        _show(plan)
        if plan.merges:
            only = None if options.yes else await _approved(plan)
            if not (entry := await tidier.commit(plan, only=only)):
                output.note("Nothing was changed.")
                return output.REFUSED
            output.say(f"{entry.state}  {entry.id}", "green")
    return output.FAILED if plan.failure else memory.status


def _show_preview(plan: TidyPlan) -> None:
    output.say(
        f"Would send the records of {plan.workspace_name} in "
        f"{output.counted(plan.requests, 'request')} of about {plan.request_bytes:,} bytes in all."
    )
    _note_left_out(plan)
    output.note("Nothing was sent.")


def _show(plan: TidyPlan) -> None:
    merges = output.counted(len(plan.merges), "merge") if plan.merges else "Nothing to merge"
    output.say(f"{merges} in the memory of {plan.workspace_name}", "cyan")
    for merge in plan.merges:
        output.say()
        show_changes(merge.changes)
    _note_left_out(plan)
    if plan.usage != Usage():
        output.note(f"{plan.usage.input_tokens:,} tokens in, {plan.usage.output_tokens:,} out.")


def _note_left_out(plan: TidyPlan) -> None:
    if plan.failure:
        left = output.counted(len(plan.left_out), "record")
        output.note(f"The model failed with {left} still to look at: {plan.failure}")
    elif plan.left_out:
        output.note(f"Too large for --max-request-bytes: {', '.join(plan.left_out)}")


async def _approved(plan: TidyPlan) -> list[str]:
    names = [merge.name for merge in plan.merges]
    while True:
        match (await output.ask("Commit this? [y]es, [n]o, or [p]ick merges:") or "n").lower():
            case "y" | "yes":
                return names
            case "n" | "no":
                return []
            case "p" | "pick":
                return [name for name in names if await output.confirm(f"  Merge into {name}?")]
