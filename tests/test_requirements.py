"""What pyproject.toml asks for on each platform. docs/install.md says how to ask the index for the wheels."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]


@pytest.mark.parametrize(
    ("platform", "python", "absent", "present"),
    [
        ("linux-x86_64", "3.13", (), ("xatlas", "pycolmap", "cuda-bindings")),
        ("linux-x86_64", "3.14", ("xatlas",), ("pycolmap",)),
        ("linux-aarch64", "3.11", ("xatlas", "pycolmap"), ("cuda-bindings",)),
        ("darwin-arm64", "3.12", ("cuda", "nvidia"), ("xatlas", "pycolmap")),
    ],
)
def test_a_package_is_asked_for_only_where_it_has_a_wheel(platform, python, absent, present):
    extras = PROJECT["optional-dependencies"]
    declared = map(Requirement, PROJECT["dependencies"] + extras["cuda"] + extras["dev"])
    system, machine = platform.split("-")
    there = {"sys_platform": system, "platform_machine": machine, "python_version": python}
    wanted = [one.name for one in declared if not one.marker or one.marker.evaluate(there)]
    assert not [line for line in wanted if line.startswith(absent)]
    assert all(any(line.startswith(name) for line in wanted) for name in present)


def test_poses_need_no_extra_but_the_extra_is_still_there():
    for declared in (PROJECT["dependencies"], PROJECT["optional-dependencies"]["poses"]):
        assert "pycolmap" in {one.name for one in map(Requirement, declared)}


def test_every_requirement_has_a_floor():
    floors = {one.name: str(one.specifier) for one in map(Requirement, PROJECT["dependencies"])}
    assert all(">=" in floor for floor in floors.values())
    assert [floors[it] for it in ("imageio-ffmpeg", "scipy", "openexr", "pillow")] == [
        ">=0.6",
        ">=1.12",
        ">=3.4",
        ">=11.3",
    ]


WITHOUT_THEM = """
import sys
sys.modules.update(xatlas=None, pycolmap=None)
from nerfcli.cli.main import main

capture, config = sys.argv[1:]
assert main(["train", capture, "--out", "run", "--config", config, "--max-steps", "150"]) == 0
assert main("eval run --views 1".split()) == 0
assert main("export mesh run --out mesh.glb --resolution 16".split()) == 0
assert main("export mesh run --out mesh.glb --texture 64".split()) == 2
"""


def test_the_main_job_needs_neither_xatlas_nor_pycolmap(demo_capture, tiny_config, tmp_path):
    command = [sys.executable, "-c", WITHOUT_THEM, demo_capture, tiny_config]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "pip install xatlas" in done.stderr
