import sys

import pytest

from tests.ops.cuda.host import on_the_host

collect_ignore_glob = [] if sys.platform == "linux" else ["test_*.py"]  # the dev extra installs NVRTC only on Linux


@pytest.fixture
def host():
    with on_the_host() as driver:
        yield driver
