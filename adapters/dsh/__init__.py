"""A DeepSeek Harness home as a source of Sessions and liveness. It is only ever read."""

from coldsnap.adapters.dsh.home import DshHome

__all__ = ["DshHome"]
