"""How torch's threads wait, which OpenMP settles as it is loaded."""

import os
import re
import subprocess
import sys

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="torch has GNU's OpenMP only there")
@pytest.mark.parametrize(
    ("own", "spins"), [({}, 4000), ({"GOMP_SPINCOUNT": "77"}, 77), ({"OMP_WAIT_POLICY": "passive"}, 0)]
)
def test_a_waiting_thread_soon_gives_up_its_core_unless_the_user_has_chosen(own, spins):
    plain = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    command, environment = [sys.executable, "-c", "import nerfcli, torch"], plain | own | {"OMP_DISPLAY_ENV": "verbose"}
    shown = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stderr
    assert int(re.search(r"GOMP_SPINCOUNT = '(\d+)'", shown)[1]) == spins
