"""An asyncio Host that keeps its own store, and writes the two port methods over it."""

import asyncio
import time
import uuid
from dataclasses import dataclass, field

import coldsnap
from coldsnap.adapters.inmemory import InMemoryAgents, InMemoryMemory


@dataclass
class Chat:
    started_ms: int
    folder: str
    exchanges: list[tuple[str, str]] = field(default_factory=list)
    # New with every write. A time or a count would come back, or miss an edit.
    stamp: str = field(default_factory=lambda: uuid.uuid4().hex)
    # A batch tells by this that the chat is idle.
    written_ms: int = field(default_factory=lambda: time.time_ns() // 1_000_000)

    def add(self, question: str, answer: str) -> None:
        self.exchanges.append((question, answer))
        self.stamp, self.written_ms = uuid.uuid4().hex, time.time_ns() // 1_000_000


@dataclass
class ChatSessions:
    """The `SessionPersistence` port."""

    chats: dict[str, Chat]

    async def list_snapshots(self) -> list[coldsnap.Snapshot]:
        return [
            coldsnap.Snapshot(
                header=self._header(chat_id), revision=chat.stamp, modified_at=chat.written_ms
            )
            for chat_id, chat in self.chats.items()
        ]

    async def inspect(self, session_id: str) -> coldsnap.Inspection:
        events = [
            event
            for question, answer in self.chats[session_id].exchanges
            for event in coldsnap.turn_events(user=question, assistant=answer)
        ]
        return coldsnap.Inspection(header=self._header(session_id), events=events)

    def _header(self, chat_id: str) -> coldsnap.SessionHeader:
        chat = self.chats[chat_id]
        return coldsnap.SessionHeader(id=chat_id, created_at=chat.started_ms, cwd=chat.folder)


async def main() -> None:
    chat, agents = Chat(started_ms=1_767_225_600_000, folder="/srv/shop"), InMemoryAgents()
    sessions = ChatSessions({"chat": chat})

    async with coldsnap.open_pipeline(sessions, agents, InMemoryMemory()) as pipeline:
        with agents.running("chat"):
            chat.add("Use tabs.", "Noted.")
            try:
                await pipeline.consolidator.prepare("chat")
            except coldsnap.SessionRefused as refusal:
                print("While its Agent runs:", refusal.code)

        async with asyncio.timeout(5):
            frozen = await pipeline.consolidator.prepare("chat")
        print(frozen.review_id)
        print("The user said:", coldsnap.project_evidence(frozen).turns[0].user[0])

        chat.add("No, spaces.", "Spaces it is.")
        try:
            await pipeline.consolidator.recheck(frozen)
        except coldsnap.SessionRefused as refusal:
            print("After a later write:", refusal.code)


if __name__ == "__main__":
    asyncio.run(main())
