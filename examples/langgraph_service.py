"""A chat service with a memory for each user: FastAPI, LangGraph and coldsnap.

    pip install ".[langgraph]" langgraph-checkpoint-sqlite fastapi httpx
    python examples/langgraph_service.py

docs/frameworks.md walks through it. The model is scripted, so nothing leaves the machine.
"""

import hmac
import json
import os
import secrets
import tempfile
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any, Self

from fastapi import Body, FastAPI, Header, Request
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import Runtime

import coldsnap
from coldsnap.adapters.langchain import LangChainModel
from coldsnap.adapters.langgraph import LangGraphSessions
from coldsnap.adapters.sql import open_store
from coldsnap.consolidation import Reviewer, open_service

# Stands in for your authentication: a real Host never takes a header's word for it.
User = Annotated[str, Header(alias="x-user", min_length=1)]
PURPOSE = "What a customer of our shop prefers, so that they need not say it twice."


def alias_of(user: str, secret: bytes) -> str:
    """Receipts keep a thread's id after its user is forgotten, so it must not hold an address."""
    return hmac.new(secret, user.encode(), "sha256").hexdigest()


def owners(threads: Sequence[str]) -> dict[str, str]:
    """The owner is part of a thread's id, so nobody can name another's thread."""
    return {thread: thread.partition(":")[0] for thread in threads}


def make_app(
    folder: Path, llm: BaseChatModel, secret: bytes, idle: float = 1800, interval: float = 60
) -> FastAPI:
    async def answer(state: MessagesState, runtime: Runtime[str]) -> MessagesState:
        # Memory is the run's context and not its state, so that no thread keeps a copy of it.
        return {
            "messages": [await llm.ainvoke([SystemMessage(runtime.context), *state["messages"]])]
        }

    builder = StateGraph(MessagesState, context_schema=str)
    builder.add_node(answer).add_edge(START, "answer")

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Any]]:
        async with AsyncSqliteSaver.from_conn_string(str(folder / "chats.db")) as saver:
            await saver.setup()
            graph = builder.compile(checkpointer=saver)
            sessions = LangGraphSessions(graph, folder / "chats.db", owners=owners)
            async with (
                open_store(f"sqlite:///{folder}/memory.db") as store,
                coldsnap.open_pipeline(sessions, store.agents, store.memory) as pipeline,
            ):
                model = LangChainModel(llm)
                reviewer = Reviewer(pipeline, store.memory, model, store.reviews, purpose=PURPOSE)
                memory = reviewer.manager
                async with open_service(reviewer, idle=idle, interval=interval):
                    yield {"graph": graph, "store": store, "sessions": sessions, "memory": memory}

    app = FastAPI(lifespan=lifespan)

    @app.post("/chats/{chat}")
    async def say(
        request: Request, user: User, chat: str, text: Annotated[str, Body(embed=True)]
    ) -> str:
        host, alias = request.state, alias_of(user, secret)
        thread = f"{alias}:{chat}"
        workspace = await host.memory.resolve(coldsnap.user_cwd(alias))
        remembered = await host.memory.render(workspace, query=text, max_bytes=4000)
        async with host.store.agents.running(thread):
            state = await host.graph.ainvoke(
                {"messages": [HumanMessage(text)]},
                {"configurable": {"thread_id": thread}},
                context=f"You are a shop's assistant.\n\n{remembered.text}",
            )
        return str(state["messages"][-1].text)

    @app.delete("/me", status_code=204)
    async def forget(request: Request, user: User) -> None:
        host, cwd = request.state, coldsnap.user_cwd(alias_of(user, secret))
        await host.memory.forget_all(await host.memory.resolve(cwd), unreviewed=True)
        for snapshot in await host.sessions.list_snapshots():  # The threads are the Host's own.
            if snapshot.header.cwd == cwd:
                await host.graph.checkpointer.adelete_thread(snapshot.header.id)

    return app


class ScriptedModel(BaseChatModel):
    """In a chat it repeats its system prompt. In a review it keeps what starts with "Always"."""

    tool: str | None = None

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Sequence[Any], **_: Any) -> Self:
        return self.model_copy(update={"tool": tools[0]["function"]["name"]})

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        message = AIMessage(messages[0].text)
        if self.tool:
            changes = [
                {
                    "action": "put",
                    "record": {
                        "name": f"wish-{sha256(text.encode()).hexdigest()[:8]}",
                        "description": "A standing wish",
                        "type": "feedback",
                        "content": text,
                    },
                    "evidence": [{"fromSeq": turn["fromSeq"], "toSeq": turn["toSeq"]}],
                }
                for turn in json.loads(messages[1].text)["turns"]
                for text in turn["user"]
                if text.startswith("Always")
            ]
            proposal = {"changes": changes, "outcome": "changes" if changes else "no-change"}
            message = AIMessage("", tool_calls=[{"id": "1", "name": self.tool, "args": proposal}])
        return ChatResult(generations=[ChatGeneration(message=message)])


def main() -> None:
    from fastapi.testclient import TestClient

    os.environ["LANGSMITH_TRACING_V2"] = "false"  # It outranks the other tracing variables.
    wishes = {"ann": "Always send invoices as PDF.", "bob": "Always write in French."}
    with tempfile.TemporaryDirectory() as folder:
        app = make_app(Path(folder), ScriptedModel(), secrets.token_bytes(32), idle=0, interval=0.1)
        with TestClient(app) as client:

            def say(user: str, chat: str, text: str) -> str:
                reply = client.post(f"/chats/{chat}", json={"text": text}, headers={"x-user": user})
                return str(reply.raise_for_status().json())

            def known_to(user: str) -> list[str]:
                prompt = say(user, "later", "How do I like my invoices?")
                return [wish for wish in wishes.values() if wish in prompt]

            for user, wish in wishes.items():
                say(user, "first", wish)
            deadline = time.monotonic() + 60
            while not all(map(known_to, wishes)) and time.monotonic() < deadline:
                time.sleep(0.1)
            print("Remembered:", {user: known_to(user) for user in wishes})
            client.delete("/me", headers={"x-user": "ann"}).raise_for_status()
            print("Ann is forgotten:", {user: known_to(user) for user in wishes})


if __name__ == "__main__":
    main()
