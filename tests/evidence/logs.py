"""Events as DSH spells them, and the evidence of a list of them."""

from coldsnap.evidence.projection import project_evidence
from coldsnap.ports import FrozenInput, Generation, SessionHeader, workspace_for

START = {"type": "turn/start", "data": {}}
END = {"type": "turn/end", "data": {}}


def evidence_of(events, *, inherited=0, subagent=False):
    return project_evidence(
        FrozenInput(
            review_id="review-1",
            consolidator_version="1",
            session_id="s",
            header=SessionHeader(id="s", created_at=0, cwd="/shop", subagent=subagent),
            source_revision="1",
            events=events,
            inherited=inherited,
            workspace=workspace_for("/shop"),
            generation=Generation(revision="1"),
        )
    )


def turns_of(events, **options):
    """Each turn as a dict without its empty fields, and with tools as "name:status"."""
    turns = []
    for turn in evidence_of(events, **options).turns:
        fields = {
            "seqs": (turn.from_seq, turn.to_seq),
            "user": list(turn.user),
            "summaries": list(turn.summaries),
            "final": turn.assistant_final,
            "tools": [f"{tool.name}:{tool.status}" for tool in turn.tools],
        }
        turns.append({name: value for name, value in fields.items() if value})
    return turns


def replacing(start, end):
    return {"op": "replace", "startSeq": start, "endSeq": end}


def blocks(*parts):
    return [{"type": "text", "text": part} if isinstance(part, str) else part for part in parts]


def user(*parts, op="append", kind="user", **source):
    data = {"source": {"kind": kind, **source}, "content": blocks(*parts)}
    return {"type": "user/message", "data": data, "surfaceOp": op}


def checkpoint(text, op, **source):
    wrapped = ("A checkpoint follows.\n<compacted-summary>", text, "</compacted-summary>")
    return user(*wrapped, op=op, **{"kind": "compact-checkpoint", **source})


def assistant(*parts, **data):
    data["message"] = {"content": blocks(*parts)}
    return {"type": "assistant/message", "data": data, "surfaceOp": "append"}


def call_block(call_id, name):
    return {"type": "tool-call", "id": call_id, "name": name, "arguments": '{"path": "private"}'}


def call(call_id, name):
    return {"type": "tool/call", "data": {"callId": call_id, "name": name, "arguments": "private"}}


def result(call_id, *, op="append", **message):
    message = {"toolCallId": call_id, "content": blocks("private"), **message}
    return {"type": "tool/result", "data": {"message": message}, "surfaceOp": op}
