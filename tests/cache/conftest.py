import pytest

from tests.cache import support


@pytest.fixture(autouse=True)
def cache(fresh_cache):
    return fresh_cache


@pytest.fixture
def start():
    """Starts processes, and kills those that are left when the test ends."""
    processes = []

    def start_process(code, **options):
        processes.append(support.start(code, **options))
        return processes[-1]

    yield start_process
    for process in processes:
        with process:
            process.kill()


def pytest_collection_modifyitems(items):
    """The cache promises how many warnings each fault costs, so one that a test does not expect fails it."""
    for item in items:
        if item.path.is_relative_to(support.SAMPLES.parent):
            item.add_marker(pytest.mark.filterwarnings("error::RuntimeWarning"), append=False)
