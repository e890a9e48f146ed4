"""An OpenCode home as a source of Sessions and liveness. It is only ever read."""

from coldsnap.adapters.opencode.home import OpenCodeHome

__all__ = ["OpenCodeHome"]
