"""The turns that a review's changes cite. It stores only their digests, so the log is read."""

from coldsnap.consolidation.novelty import Conversation
from coldsnap.consolidation.reviewer import Reviewer
from coldsnap.evidence.projection import read_turns
from coldsnap.evidence.values import Turn
from coldsnap.journal.review import Review
from coldsnap.ports.results import FrozenInput
from coldsnap.runtime.threads import run_blocking


async def cited_turns(reviewer: Reviewer, review_id: str, frozen: FrozenInput) -> list[Turn]:
    """Those that the Session still holds, under the seqs that they were cited by.

    A turn is found by its texts: after a rewrite of the log, another may stand in its place.
    """
    return await run_blocking(_find, await reviewer._workflow.reviewed(review_id), frozen)


def _find(review: Review, frozen: FrozenInput) -> list[Turn]:
    conversation = Conversation(read_turns(frozen), frozen.events)
    present = conversation.to_send("")
    marks = {mark.from_seq: mark for mark in conversation.marks_in(review.reviewed)}
    citations = {each for change in review.changes for each in change.evidence}
    turns = []
    for cited in sorted(citations, key=lambda each: each.from_seq):
        texts = set(marks[cited.from_seq].digests) if cited.from_seq in marks else set()
        same = [each.turn for each in present if texts and texts.issubset(each.mark.digests)]
        if same:
            nearest = min(same, key=lambda turn: abs(turn.from_seq - cited.from_seq))
            turns.append(nearest.model_copy(update=dict(cited)))
    return turns
