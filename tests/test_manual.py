"""The README's examples run, and the manual's commands, links and limits are real."""

import json
import re
import shlex
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import trimesh
from PIL import Image

from nerfcli import limits
from nerfcli.cli.main import parse

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)

# The last of a repeated option wins, so these shrink the README's commands without replacing them.
SMALLER = {
    "-m": ["--size", "32", "--views", "16", "--test-views", "1"],
    "train": ["--max-steps", "150"],
    "mesh": ["--resolution", "24"],
    "points": ["--resolution", "24", "--count", "500"],
    "page": ["--max-steps", "20"],
    "splat": ["--max-steps", "20"],
    "video": ["--frames", "2"],
}

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def text_of(page):
    return page.read_text(encoding="utf-8")


def examples(page, *languages):
    return "".join(code for language, code in FENCED.findall(text_of(page)) if language in languages)


def commands(page, *programs, languages=("", "sh")):
    lines = examples(page, *languages).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True) for line in lines if line.split(" ")[0] in programs]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", text_of(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_examples_of_the_readme_run_one_after_another(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for program, *words in commands(README, "python", "nerfcli"):
        words += SMALLER.get(words[words[0] == "export"], [])
        if program == "python":
            subprocess.run([sys.executable, *words], check=True)
        elif "--texture" in words and find_spec("xatlas") is None:
            continue
        elif words[0] != "view":  # it never returns; tests/viewer runs it
            status, _, errors = cli(*words)
            assert status == 0, errors
    names = {}
    exec(examples(README, "python"), names)

    assert names["picture"].color.shape == (360, 640, 3)
    assert json.loads(Path("renders/metrics.json").read_text())["psnr"] > 20
    assert Image.open("renders/test/r_000.png").width == 400
    assert len(trimesh.load("demo.ply").faces) > 100
    assert "<canvas" in Path("demo.html").read_text(encoding="utf-8")
    printed = trimesh.load("demo.stl")
    assert printed.is_watertight
    assert printed.extents.max() == pytest.approx(80)


def test_the_readmes_make_targets_exist():
    targets = {target for _, target in commands(README, "make")}
    assert {"demo", "test"} <= targets <= set(re.findall(r"^(\w+):", text_of(ROOT / "Makefile"), re.MULTILINE))


@each_page
def test_every_command_shown_is_accepted(page):
    for _, *words in commands(page, "nerfcli", languages=("", "sh", "console")):
        length = 2 if words[0] == "export" else 1
        parse(" ".join(words[:length]), words[length:])


@each_page
def test_every_link_leads_to_a_file_and_a_heading(page):
    for link in re.findall(r"\]\((?!https?:)(.*?)\)", FENCED.sub("", text_of(page))):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_links_to_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in text_of(README)] == []


def test_the_manual_states_every_limit_at_its_value():
    rows = re.findall(r"\| ([\d,]+) ?(\w*) \| `(\w+)` \|", text_of(ROOT / "docs/troubleshooting.md"))
    units = {"": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}
    stated = {name: int(number.replace(",", "")) * units[unit] for number, unit, name in rows}
    assert stated == {name: value for name, value in vars(limits).items() if name.isupper()}
