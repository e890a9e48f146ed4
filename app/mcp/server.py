"""One Workspace's memory as an MCP server that only reads."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from os.path import basename
from typing import Annotated, Any

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

from coldsnap.memory import Found, MemoryManager
from coldsnap.memory.render import DEFAULT_MAX_BYTES, MIN_BYTES, SEARCH_HINT
from coldsnap.memory.results import record_json
from coldsnap.ports import ColdsnapError
from coldsnap.ports._internal.text import printable, visible

# It comes first, because a client may cut long instructions.
_OPENING = (
    "Call memory_search for what earlier conversations in this project settled, and memory_get "
    "for one record by name. Both are always up to date.\n\n"
)
_READS = ToolAnnotations(read_only_hint=True, idempotent_hint=True, open_world_hint=False)


async def build_server(
    manager: MemoryManager, cwd: str, *, max_bytes: int = DEFAULT_MAX_BYTES
) -> MCPServer:
    """The instructions hold the memory as it is now. Each tool call reads it again."""
    budget = max(max_bytes - len(_OPENING), MIN_BYTES)
    workspace = await manager.resolve(cwd)
    memory = (await manager.render(workspace, max_bytes=budget, search_hint=SEARCH_HINT)).text
    server = MCPServer(
        "coldsnap",
        version=version("coldsnap"),
        instructions=_OPENING + memory if len(_OPENING) + budget <= max_bytes else memory,
        log_level="WARNING",
    )

    @server.tool(annotations=_READS)
    async def memory_search(
        query: Annotated[str, Field(description="Words or identifiers, in any language")],
        limit: Annotated[int, Field(ge=1, description="The most records to give")] = 10,
    ) -> dict[str, Any]:
        """Search this project's memory: the user's rules and corrections, and facts from earlier
        conversations. Gives the best matches first."""
        with _told():
            workspace = await manager.resolve(cwd)  # Again, since memory can be moved.
            hits = await manager.search(workspace, query, limit)
            skipped = await manager.skipped(workspace)
        answer: dict[str, Any] = {"records": [_shown(hit) for hit in hits]}
        if skipped:
            answer["skippedFiles"] = [printable(basename(each.path)) for each in skipped]
        return answer

    @server.tool(annotations=_READS)
    async def memory_get(
        name: Annotated[str, Field(description="A record's name, such as use-tabs")],
    ) -> dict[str, Any]:
        """Read one record of this project's memory."""
        with _told():
            return _shown(await manager.get(await manager.resolve(cwd), name))

    return server


def _shown(found: Found) -> dict[str, str | None]:
    """As in rendered memory, a model is given nothing that a person could not see."""
    return {key: value and visible(value) for key, value in record_json(found).items()}


@contextmanager
def _told() -> Iterator[None]:
    """The SDK hides the message of any other error."""
    try:
        yield
    except ColdsnapError as error:
        raise ToolError(str(error)) from error
