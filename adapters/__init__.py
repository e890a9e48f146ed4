"""One real backend each. A module loads when it is first used."""

from importlib import import_module
from types import ModuleType

_MODULES = (
    "agents_sdk",
    "claude_code",
    "codex",
    "dsh",
    "handles",
    "inmemory",
    "instruction_file",
    "langchain",
    "langgraph",
    "markdown",
    "openai",
    "sql",
)


def __getattr__(name: str) -> ModuleType:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
