"""Reading a home as a Host does."""

import os
import time

import anyio

import coldsnap
from benchmarks.agent_logs import ClaudeCodeLog, CodexLog, GeminiCliLog, OpenCodeLog
from coldsnap.adapters.claude_code import ClaudeCodeHome
from coldsnap.adapters.codex import CodexHome
from coldsnap.adapters.gemini_cli import GeminiCliHome
from coldsnap.adapters.inmemory import InMemoryMemory
from coldsnap.adapters.opencode import OpenCodeHome

CWD = "/srv/shop"
HOMES = {
    ClaudeCodeLog: ClaudeCodeHome,
    CodexLog: CodexHome,
    GeminiCliLog: GeminiCliHome,
    OpenCodeLog: OpenCodeHome,
}


def port(log, **options):
    return HOMES[type(log)](log.home, **options)


def pipeline_over(home):
    return coldsnap.open_pipeline(sessions=home, agents=home, memory=InMemoryMemory())


def turns(log, **options):
    async def read():
        async with pipeline_over(port(log, quiet_for=0, **options)) as pipeline:
            frozen = await pipeline.consolidator.prepare(log.session_id)
            return coldsnap.project_evidence(frozen).turns

    return anyio.run(read)


def said(log):
    """Each turn as the human's messages, then the answer."""
    return [(*turn.user, turn.assistant_final) for turn in turns(log)]


def work(log):
    """The steps of its turns, as a model gets them."""

    async def read():
        async with pipeline_over(port(log, quiet_for=0)) as pipeline:
            frozen = await pipeline.consolidator.prepare(log.session_id)
            return coldsnap.project_evidence(frozen, learn_from="work").turns

    steps = [step for turn in anyio.run(read) for step in turn.work]
    return [step.model_dump(mode="json", by_alias=True) for step in steps]


def tools(turn):
    return [(tool.name, tool.status) for tool in turn.tools]


def snapshots(log):
    return anyio.run(port(log).list_snapshots)


def report(log, **options):
    return anyio.run(port(log, **options).report)


def causes(log, **options):
    return [problem.cause for problem in report(log, **options).problems]


def is_live(log, session_id=None, **options):
    return bool(anyio.run(port(log, **options).live, [session_id or log.session_id]))


def age(*paths):
    for path in paths:
        os.utime(path, (time.time() - 3600,) * 2)
