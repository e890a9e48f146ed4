import pytest

from tests.forks import context
from tests.markdown.support import Site


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path / "memory")


@pytest.fixture
def start():
    """Starts a function in a process of its own, forked from one that has done the imports."""
    processes = []

    def start(function, *arguments):
        processes.append(context.Process(target=function, args=arguments))
        processes[-1].start()
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.join()
        process.close()
