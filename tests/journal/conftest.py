from tests.consolidation.conftest import endpoint, site  # noqa: F401 - for pytest to find
from tests.memory.conftest import anyio_backend, by, host, kind  # noqa: F401
