import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile

import pytest

from nerfcli import limits
from nerfcli.data import archive
from nerfcli.data.reading import read_capture
from nerfcli.errors import UserError
from nerfcli.training.housekeeping.folder import default_folder
from tests.data.formats import exports
from tests.data.formats.captures import NAMES, assert_paired, json_capture, save_colmap, save_pictures


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))
    return tmp_path / "scratch"


def zipped(folder, path, rename=str, extra=(), method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as file:
        for each in sorted(folder.rglob("*.*")):
            file.writestr(rename(each.relative_to(folder).as_posix()), each.read_bytes())
        for name, content in extra:
            file.writestr(name, content)
    return path


@pytest.mark.parametrize(
    ("rename", "extra"),
    [
        (str, []),
        ("a/b c/{}".format, [("__MACOSX/a/._b c", "x"), ("a/.DS_Store", "x")]),
        ("scan/{}".format, [("README.txt", "x"), ("notes/a.txt", "x")]),
        (lambda name: "scan\\" + name.replace("/", "\\"), []),
        (lambda name: name.replace("transforms", "poses"), []),
    ],
)
def test_a_zip_is_read_however_it_was_made(tmp_path, rename, extra):
    path = zipped(json_capture(tmp_path / "scan"), tmp_path / "My Scan.ZIP", rename, extra)
    capture = read_capture(path)
    assert_paired(capture)
    assert (capture.source, capture.names[0], default_folder(path).name) == (path, "images/00.png", "My Scan")
    assert path in capture.all_paths
    assert sorted(each.name for each in tmp_path.iterdir()) == ["My Scan.ZIP", "scan"]


def test_names_in_unflagged_utf_8_are_read(tmp_path):
    names = [f"XX{name}" for name in NAMES]
    save_pictures(tmp_path / "scan/images", names)
    save_colmap(tmp_path / "scan/sparse/0", [name.replace("XX", "é") for name in names])
    path = zipped(tmp_path / "scan", tmp_path / "scan.zip")
    path.write_bytes(path.read_bytes().replace(b"images/XX", "images/é".encode()))
    assert read_capture(path).names[0] == "images/é00.png"


def test_an_r3d_is_a_zip(tmp_path):
    exports.record3d(tmp_path / "scan", packed=True)
    shutil.move(shutil.make_archive(tmp_path / "scan", "zip", tmp_path / "scan"), tmp_path / "scan.r3d")
    assert_paired(read_capture(tmp_path / "scan.r3d"))


@pytest.mark.parametrize("name", ["../../a.txt", "images/../../../a.txt", "..\\..\\a.txt", "{}/a.txt", "C:/a.txt"])
def test_a_member_that_leads_out_is_refused_and_nothing_is_left(tmp_path, scratch, name):
    path = zipped(json_capture(tmp_path / "scan"), tmp_path / "scan.zip", extra=[(name.format(tmp_path), "x")])
    with pytest.raises(UserError, match="leads out of its folder"):
        read_capture(path)
    assert not list(tmp_path.rglob("a.txt")) + list(scratch.iterdir())


def test_a_link_becomes_a_plain_file(tmp_path):
    link = zipfile.ZipInfo("elsewhere")
    link.external_attr = 0o120777 << 16
    path = zipped(json_capture(tmp_path / "scan"), tmp_path / "scan.zip", extra=[(link, str(tmp_path))])
    assert read_capture(path).unpacked.with_name("elsewhere").is_file()


@pytest.mark.parametrize(
    ("owner", "limit", "value"), [(limits, "ZIP_BYTES", 10**6), (limits, "ZIP_FILES", 11), (archive, "ANY_GROWTH", 0)]
)
def test_a_zip_past_a_limit_is_refused(tmp_path, scratch, monkeypatch, owner, limit, value):
    monkeypatch.setattr(owner, limit, value)
    path = zipped(json_capture(tmp_path / "scan"), tmp_path / "scan.zip", extra=[("zeros", bytes(2 * 10**6))])
    with pytest.raises(UserError, match=r"scan\.zip.*past the limit"):
        read_capture(path)
    assert not list(scratch.iterdir())


def test_a_member_is_not_unpacked_past_the_size_that_it_declares(tmp_path, scratch):
    path = zipped(json_capture(tmp_path / "scan"), tmp_path / "scan.zip", extra=[("zeros", bytes(0x123456))])
    path.write_bytes(path.read_bytes().replace(b"\x56\x34\x12\x00", b"\x10\x00\x00\x00"))
    with pytest.raises(UserError, match="damaged"):
        read_capture(path)


@pytest.mark.parametrize(
    ("method", "change", "words"),
    [
        (zipfile.ZIP_STORED, lambda data: data[:-200], "cut short"),
        (zipfile.ZIP_BZIP2, bytes, "another method"),
        (zipfile.ZIP_STORED, lambda data: data.replace(b"transforms.json", b"transforms.text"), "no pose file"),
    ],
)
def test_an_unusable_zip_is_refused_under_its_own_name(tmp_path, method, change, words):
    path = zipped(json_capture(tmp_path / "scan"), tmp_path / "scan.zip", method=method)
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(UserError, match=words) as refusal:
        read_capture(path)
    assert str(refusal.value).startswith(str(path))


def test_a_zip_is_inspected_trained_resumed_after_a_move_and_scored(cli, tmp_path, tiny_config):
    exports.bundler(tmp_path / "scan")
    save_colmap(tmp_path / "scan/sparse/0", exports.JPEGS, points=[(point, [2, 5]) for point in exports.POINTS])
    path, run = zipped(tmp_path / "scan", tmp_path / "scan.zip"), tmp_path / "run"
    shutil.rmtree(tmp_path / "scan")
    assert json.loads(cli("inspect", path, "--json")[1])["points"] == len(exports.POINTS)
    assert cli("train", path, "--out", run, "--config", tiny_config, "--max-steps", 2)[0] == 0
    moved = path.rename(tmp_path / "moved.zip")
    assert cli("train", moved, "--out", run, "--resume", "--max-steps", 4)[0] == 0
    # A new process has no unpacked copy, and leaves none.
    (tmp_path / "scratch").mkdir()
    command, scratch = [sys.executable, "-m", "nerfcli", "eval", run, "--json"], {"TMPDIR": str(tmp_path / "scratch")}
    scored = subprocess.run(command, env=os.environ | scratch, capture_output=True, check=True)
    assert json.loads(scored.stdout)["views"] == 2
    assert not list((tmp_path / "scratch").glob("nerfcli-*"))
