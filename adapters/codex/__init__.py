"""A Codex home as a source of Sessions and liveness. It is only ever read."""

from coldsnap.adapters.codex.home import CodexHome

__all__ = ["CodexHome"]
