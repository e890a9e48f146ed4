"""Keeping one marked block in an agent's instruction file, and every other byte as it is."""

from coldsnap.adapters.instruction_file.block import read_block as read_block
from coldsnap.adapters.instruction_file.block import update_block
from coldsnap.adapters.instruction_file.block import warnings_for as warnings_for
from coldsnap.adapters.instruction_file.traps import USUAL_NAMES as USUAL_NAMES

__all__ = ["update_block"]
