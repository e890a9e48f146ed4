from tests.consolidation.conftest import endpoint  # noqa: F401 - for pytest to find
