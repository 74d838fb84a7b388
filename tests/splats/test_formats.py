import gzip
import math
import struct
import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
import torch
import zstandard

from nerfcli import limits
from nerfcli.errors import UserError
from nerfcli.geometry.similarity import Similarity
from nerfcli.splats.formats import read_splats, write_splats
from nerfcli.splats.gaussians import Splats
from tests.splats.clouds import cloud, colors, covariances

each_format = pytest.mark.parametrize("suffix", [".ply", ".spz"])
NAMES = "x y z f_dc_0 f_dc_1 f_dc_2 opacity scale_0 scale_1 scale_2 rot_0 rot_1 rot_2 rot_3".split()  # noqa: SIM905


def assert_alike(read, written, size, eye):
    """Within what SPZ's bytes can hold. `size` is that of a splat."""
    assert (read.means - written.means).abs().max() < size / 25
    difference = (covariances(read) - covariances(written)).norm(dim=(1, 2))
    assert (difference / covariances(written).norm(dim=(1, 2))).max() < 0.07
    assert (read.opacity_logits.sigmoid() - written.opacity_logits.sigmoid()).abs().max() < 0.002
    assert (colors(read, eye) - colors(written, eye)).square().mean().sqrt() < 0.015


def table_of(path):
    header, _, body = path.read_bytes().partition(b"end_header\n")
    names = [line.split()[-1] for line in header.decode().splitlines() if line.startswith("property float ")]
    return np.frombuffer(body, [(name, "<f4") for name in names])


def ply_header(count, names=NAMES, kind="float", encoding="binary_little_endian", more=()):
    lines = ["ply", f"format {encoding} 1.0", f"element vertex {count}", *(f"property {kind} {name}" for name in names)]
    return "\n".join([*lines, *more, "end_header\n"]).encode()


def spz_header(count, version=3, degree=0, flags=0):
    return struct.pack("<4sIIBBBB", b"NGSP", version, count, degree, 12, flags, 0)


@each_format
@pytest.mark.parametrize("degree", range(4))
def test_splats_come_back_as_they_were_written_and_an_ordinary_scene_is_not_moved(tmp_path, suffix, degree):
    splats, path = cloud(degree=degree), tmp_path / f"scene{suffix.upper()}"
    assert np.array_equal(write_splats(path, splats).matrix, np.eye(4))
    assert_alike(read_splats(path), splats, 0.04, [3.0, 0, 1])
    assert b"to_capture" not in path.read_bytes()


@each_format
@pytest.mark.parametrize("count", [0, 1])
def test_a_file_may_hold_one_splat_or_none(tmp_path, suffix, count):
    write_splats(tmp_path / f"few{suffix}", cloud(count))
    assert read_splats(tmp_path / f"few{suffix}").harmonics.shape == (count, 16, 3)


def test_a_ply_has_the_customary_properties_with_all_of_red_first(tmp_path):
    splats = cloud(degree=1)
    write_splats(tmp_path / "a.ply", splats)
    table = table_of(tmp_path / "a.ply")
    rest = [f"f_rest_{index}" for index in range(9)]
    assert list(table.dtype.names) == [*NAMES[:3], "nx", "ny", "nz", *NAMES[3:6], *rest, *NAMES[6:]]
    assert np.array_equal(table["f_rest_1"], splats.harmonics[:, 2, 0])
    assert np.array_equal(table["f_rest_3"], splats.harmonics[:, 1, 1])
    assert np.array_equal(table["y"], splats.means[:, 1])
    np.testing.assert_allclose(table["rot_0"], splats.rotations[:, 0] / splats.rotations.norm(dim=1), atol=1e-6)


def test_an_spz_has_the_published_layout_with_y_and_z_reversed(tmp_path):
    harmonics = torch.tensor([[[1.0, 0, -1], [0.5, 0, 0], [0, 0.25, 0], [0, 0, 0.125]]])
    rotation = torch.tensor([[0.8, 0.36, 0.48, 0]])
    splat = Splats(torch.tensor([[1, 0.5, -0.25]]), torch.tensor([[-6.0, -7, -8]]), rotation, torch.ones(1), harmonics)
    write_splats(tmp_path / "a.spz", splat)
    data = gzip.decompress((tmp_path / "a.spz").read_bytes())
    magic, version, count, degree, bits, flags, spare = struct.unpack_from("<4sIIBBBB", data)
    assert (magic, version, count, degree, flags, spare) == (b"NGSP", 3, 1, 1, 0, 0)
    position = [int.from_bytes(data[at : at + 3], "little", signed=True) / 2**bits for at in (16, 19, 22)]
    assert position == [1, -0.5, 0.25]
    assert list(data[25:32]) == [186, 166, 128, 89, 64, 48, 32]
    assert list(data[36:]) == [64, 128, 128, 128, 96, 128, 128, 128, 144]
    # The other tools turn a splat's own axes along with the scene's, which is the same ellipsoid as ours.
    word = 3 << 30 | round(0.36 * 2**0.5 * 511) << 20 | (512 | round(0.48 * 2**0.5 * 511)) << 10
    (tmp_path / "b.spz").write_bytes(gzip.compress(data[:32] + struct.pack("<I", word) + data[36:]))
    for name in ("a.spz", "b.spz"):
        assert_alike(read_splats(tmp_path / name), splat, 0.002, [3.0, 0, 1])


@pytest.mark.parametrize(("sheen", "step"), [(0.025, 4), (0.15, 11)])
def test_an_spz_is_a_sixth_of_the_ply_and_gives_up_no_more_than_that_takes(tmp_path, sheen, step):
    splats = cloud(5000, degree=2, sheen=sheen)
    for name in ("a.ply", "a.spz"):
        write_splats(tmp_path / name, splats)
    assert 6 * (tmp_path / "a.spz").stat().st_size <= (tmp_path / "a.ply").stat().st_size
    assert (read_splats(tmp_path / "a.spz").harmonics - splats.harmonics)[:, 1:].abs().max() < step / 255


@each_format
@pytest.mark.parametrize(
    "units",
    [
        Similarity(shift=(4.5e5, 5.4e6, 310)),
        Similarity(scale=1e-7),
        Similarity(scale=1e9),
        Similarity((20, 30, 40), 1e-3, (6.3e6, 1e3, -2e5)),
    ],
    ids=["georeferenced", "tiny", "huge", "tiny and far"],
)
def test_any_origin_and_unit_survive(tmp_path, suffix, units):
    splats = cloud().moved(units)
    write_splats(tmp_path / f"a{suffix}", splats)
    assert_alike(read_splats(tmp_path / f"a{suffix}"), splats, 0.04 * units.scale, units.points([3, 0, 1]))


def test_a_far_sky_looks_the_same_in_an_spz_and_costs_the_scene_no_precision(tmp_path):
    splats, sky = cloud(size=0.002), torch.arange(300) < 40
    further = torch.logspace(3, 9, 40)[:, None]
    splats.means[sky] = torch.nn.functional.normalize(splats.means[sky]) * further
    splats.log_scales[sky] += (10 * further).log()
    write_splats(tmp_path / "a.spz", splats)
    read = read_splats(tmp_path / "a.spz")
    assert_alike(read[~sky], splats[~sky], 0.002, [3.0, 0, 1])
    distances = read.means[sky].norm(dim=1, keepdim=True)
    np.testing.assert_allclose(read.means[sky] / distances, splats.means[sky] / further, atol=1e-3)
    np.testing.assert_allclose(
        read.log_scales[sky] - distances.log(), splats.log_scales[sky] - further.log(), atol=0.04
    )
    assert (distances.diff(dim=0) > 0).all()


@each_format
def test_a_file_that_was_stood_upright_is_read_back_into_the_captures_coordinates(tmp_path, suffix):
    splats, upright = cloud(), Similarity((70, 10, -30), 40.0, (0, 0, 25))
    assert np.array_equal(write_splats(tmp_path / f"a{suffix}", splats, upright).matrix, upright.matrix)
    assert_alike(read_splats(tmp_path / f"a{suffix}"), splats, 0.04, [3.0, 0, 1])
    if suffix == ".ply":
        np.testing.assert_allclose(table_of(tmp_path / "a.ply")["z"], splats.moved(upright).means[:, 2], atol=1e-5)


ROWS = np.arange(28.0).reshape(2, 14) / 8
TEXT = "\r\n".join(" ".join(map(str, row)) for row in ROWS).encode() + b"\r\n\r\n"
CAMERA = ["element camera 1", "property list uchar int more"]


@pytest.mark.parametrize(
    "data",
    [
        ply_header(2) + ROWS.astype("<f4").tobytes() + b"\n",
        ply_header(2, NAMES[::-1], "float64", "binary_big_endian") + ROWS[:, ::-1].astype(">f8").tobytes(),
        ply_header(2, encoding="ascii").replace(b"\n", b"\r\n") + TEXT,
        ply_header(2, more=["comment caf\xe9", *CAMERA]) + ROWS.astype("<f4").tobytes() + bytes(401),
        ply_header(2, more=["property uchar red"]) + b"".join(row.astype("<f4").tobytes() + b"r" for row in ROWS),
    ],
    ids=["a last newline", "doubles in another order", "text", "another element", "another property"],
)
def test_other_tools_plys_are_read(tmp_path, data):
    (tmp_path / "a.ply").write_bytes(data)
    read = read_splats(tmp_path / "a.ply")
    parts = [read.means, read.harmonics[:, 0], read.opacity_logits[:, None], read.log_scales, read.rotations]
    assert np.array_equal(torch.cat(parts, 1), ROWS)


def test_an_infinite_logit_is_an_opaque_splat(tmp_path):
    (tmp_path / "a.ply").write_bytes(ply_header(1) + struct.pack("<14f", *[1] * 6, math.inf, *[1] * 7))
    assert read_splats(tmp_path / "a.ply").opacity_logits.sigmoid().item() == 1


@pytest.mark.parametrize(
    "damage",
    [{0: math.nan}, {1: math.inf}, {4: -math.inf}, {6: math.nan}, {8: math.nan}, dict.fromkeys(range(10, 14), 0)],
)
def test_a_splat_that_is_not_finite_is_left_out_and_counted(tmp_path, caplog, damage):
    rows = np.vstack([ROWS, ROWS]).astype("<f4")
    rows[1, list(damage)] = list(damage.values())
    (tmp_path / "a.ply").write_bytes(ply_header(4) + rows.tobytes())
    assert np.array_equal(read_splats(tmp_path / "a.ply").means, rows[[0, 2, 3], :3])
    assert "1 of the 4 splats" in caplog.text


def test_an_upright_spz_has_a_plys_axes_and_says_so(tmp_path):
    splats = cloud(5, degree=0)
    write_splats(tmp_path / "a.spz", splats, upright=True)
    data = gzip.decompress((tmp_path / "a.spz").read_bytes())
    stored = [int.from_bytes(data[at : at + 3], "little", signed=True) / 2 ** data[13] for at in range(16, 61, 3)]
    np.testing.assert_allclose(stored, splats.means.ravel(), atol=0.002)
    assert (data[14], data[16 + 5 * 20 :]) == (2, bytes.fromhex("0300bead 04000000 06000000"))
    assert_alike(read_splats(tmp_path / "a.spz"), splats, 0.04, [3.0, 0, 1])


def test_an_upright_spz_from_version_0_1_is_read_back_into_the_captures_coordinates(tmp_path):
    splats, upright = cloud(), Similarity((90, 0, 0), shift=(0, 2, 0))
    write_splats(tmp_path / "a.spz", splats.moved(upright))
    note = "nerfcli to_capture 1 0 0 0 0 0 1 0 0 -1 0 2"
    with (tmp_path / "b.spz").open("wb") as file, gzip.GzipFile(note, "wb", fileobj=file) as stream:
        stream.write(gzip.decompress((tmp_path / "a.spz").read_bytes()))
    assert_alike(read_splats(tmp_path / "b.spz"), splats, 0.04, [3.0, 0, 1])


def test_an_spz_of_version_2_with_degree_4_and_an_extension_is_read(tmp_path):
    body = bytes([0, 16, 0] * 3 + [255] + [128] * 3 + [96, 112, 128] + [204, 128, 128] + [160] * 72)
    (tmp_path / "a.spz").write_bytes(gzip.compress(spz_header(1, 2, 4, flags=2) + body + b"an extension"))
    read = read_splats(tmp_path / "a.spz")
    assert read.means.tolist() == [[1, -1, -1]]
    assert (read.harmonics[0, 1:].abs() == 0.25).sum() == 45
    turn = torch.tensor([[1, 0, 0], [0, 0.28, -0.96], [0, 0.96, 0.28]], dtype=torch.float64)
    expected = turn @ torch.tensor([-8.0, -6, -4], dtype=torch.float64).exp().diag() @ turn.T
    np.testing.assert_allclose(covariances(read)[0], expected, atol=2e-4)


def test_an_spz_of_version_4_holds_the_same_parts_in_streams_of_their_own(tmp_path):
    write_splats(tmp_path / "a.spz", cloud(5, degree=1))
    data = gzip.decompress((tmp_path / "a.spz").read_bytes())
    parts = [data[start:end] for start, end in pairwise(16 + 5 * np.cumsum([0, 9, 1, 3, 3, 4, 9]))]
    streams = [zstandard.compress(part) for part in parts]
    table = b"".join(struct.pack("<QQ", len(stream), len(part)) for stream, part in zip(streams, parts, strict=True))
    whole = b"NGSP\4\0\0\0" + data[8:15] + struct.pack("<BI12x", 6, 32) + table + b"".join(streams)
    (tmp_path / "b.spz").write_bytes(whole)
    for old, new in zip(*(vars(read_splats(tmp_path / name)).values() for name in ("a.spz", "b.spz")), strict=True):
        assert torch.equal(old, new)
    for damaged in (whole[:18], whole[:60], whole[:-1], whole[:8] + b"\4" + whole[9:], whole[:8] + b"\6" + whole[9:]):
        (tmp_path / "b.spz").write_bytes(damaged)
        with pytest.raises(UserError, match=r"short|more than"):
            read_splats(tmp_path / "b.spz")


BODY = ROWS.astype("<f4").tobytes()
BAD = {
    "empty.ply": (b"", "does not start with `ply`"),
    "endless.ply": (b"ply\n" + b"comment\n" * 10**4, "no end"),
    "points.ply": (ply_header(2, "xyz") + bytes(24), "no f_dc_0.*point cloud"),
    "short.ply": (ply_header(2) + BODY[:-1], "too short for the 2 splats"),
    "vast.ply": (ply_header(10**15) + BODY, "too short"),
    "fewer.ply": (ply_header(1) + BODY, "more than the 1 splats"),
    "negative.ply": (ply_header(-2) + BODY, "not a whole number"),
    "bands.ply": (ply_header(0, [*NAMES, "f_rest_0"]), "f_rest"),
    "nan.ply": (ply_header(1) + struct.pack("<14f", math.nan, *[1] * 13), "not finite"),
    "words.ply": (ply_header(1, encoding="ascii") + b"x " * 14, "cannot be read"),
    "record.ply": (ply_header(0, more=["comment nerfcli to_capture" + " 0" * 12]), "line is damaged"),
    "compressed.ply": (ply_header(2).replace(b"vertex", b"chunk"), "compressed PLY"),
    "plain.spz": (ply_header(2) + BODY, "gzip"),
    "other.spz": (gzip.compress(BODY), "no SPZ header"),
    "short.spz": (gzip.compress(spz_header(2) + bytes(39)), "too short for the 2 splats"),
    "vast.spz": (gzip.compress(spz_header(2**32 - 1) + bytes(40)), "too short"),
    "fewer.spz": (gzip.compress(spz_header(1) + bytes(40)), "more than the 1 splats"),
    "version.spz": (gzip.compress(spz_header(0, version=9)), "version 9"),
    "degree.spz": (gzip.compress(spz_header(0, degree=200)), "damaged"),
    "scene.obj": (b"v 0 0 0", r"\.ply or \.spz"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_refused_by_name_and_cause(tmp_path, name):
    (tmp_path / name).write_bytes(BAD[name][0])
    with pytest.raises(UserError, match=f"{name}.*{BAD[name][1]}"):
        read_splats(tmp_path / name)


def test_a_missing_file_and_a_folder_are_refused(tmp_path):
    for path in (tmp_path / "none.ply", tmp_path):
        with pytest.raises(UserError, match="Cannot read"):
            read_splats(path)


@each_format
def test_a_file_cut_anywhere_is_refused(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    write_splats(path, cloud(3, degree=0), Similarity(scale=2))
    whole = path.read_bytes()
    for length in range(len(whole)):
        path.write_bytes(whole[:length])
        with pytest.raises(UserError):
            read_splats(path)


@pytest.mark.parametrize(
    ("count", "megabytes", "cause"),
    [(1, 4000, "more than"), (limits.SPLATS + 1, 4000, "limit"), (2**21, 39, "too short")],
)
def test_a_gzip_bomb_is_refused_without_being_held_in_memory(tmp_path, count, megabytes, cause):
    (tmp_path / "a.spz").write_bytes(gzip.compress(spz_header(count)) + gzip.compress(bytes(1 << 20)) * megabytes)
    tracemalloc.start()
    with pytest.raises(UserError, match=cause):
        read_splats(tmp_path / "a.spz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 << 20
