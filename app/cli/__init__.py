"""The `coldsnap` command. Its commands and flags are public; its modules are not."""

from coldsnap.cli.dispatch import main

__all__ = ["main"]
