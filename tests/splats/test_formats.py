import gzip
import io
import json
import math
import struct
import tracemalloc
import zipfile
from itertools import pairwise, product

import numpy as np
import pytest
import torch
import zstandard
from PIL import Image

from nerfcli import limits
from nerfcli.errors import UserError
from nerfcli.geometry.similarity import Similarity
from nerfcli.signature import is_ours
from nerfcli.splats.formats import read_splats, write_splats
from nerfcli.splats.gaussians import Splats
from tests.splats.clouds import cloud, colors, covariances

each_format = pytest.mark.parametrize("suffix", [".ply", ".spz", ".sog", ".glb"])
NAMES = "x y z f_dc_0 f_dc_1 f_dc_2 opacity scale_0 scale_1 scale_2 rot_0 rot_1 rot_2 rot_3".split()  # noqa: SIM905


def assert_alike(read, written, size, eye):
    """Within what SPZ's bytes can hold. `size` is that of a splat. A SOG has an order of its own."""
    read = read[torch.cdist(written.means.double() - written.means[0], read.means - written.means[0]).argmin(1)]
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
    assert b"to_capture" not in path.read_bytes() and is_ours(path)


@pytest.mark.parametrize(("suffix", "count"), [*product([".ply", ".spz", ".glb"], [0, 1]), (".sog", 1)])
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
def test_a_file_that_was_stood_upright_is_read_back_into_the_captures_coordinates(tmp_path, suffix, monkeypatch):
    splats, upright = cloud(), Similarity((70, 10, -30), 40.0, (0, 0, 25))
    assert np.array_equal(write_splats(tmp_path / f"a{suffix}", splats, upright).matrix, upright.matrix)
    assert_alike(read_splats(tmp_path / f"a{suffix}"), splats, 0.04, [3.0, 0, 1])
    monkeypatch.setattr("nerfcli.splats.gaussians.SPLATS_AT_ONCE", 32)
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


def zipped(members):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def sog_of(quats=(128, 128, 128, 252), opacity=51, **changes):
    """One splat, laid out by hand."""
    pixels = {"lower": [(0, 255, 0, 255)], "upper": [(0, 255, 128, 255)], "quats": [quats], "scales": [(1, 2, 3, 255)]}
    pixels |= {"sh0": [(4, 5, 6, opacity)], "labels": [(1, 0, 0, 255)]}
    pixels["palette"] = [(3 * n, 3 * n + 1, 3 * n + 2, 255) for n in range(6)]
    members, book = {}, list(range(256))
    for name, row in pixels.items():
        Image.fromarray(np.array([row], np.uint8)).save(buffer := io.BytesIO(), "WEBP", lossless=True)
        members[name] = buffer.getvalue()
    meta = {"version": 2, "count": 1, "means": {"mins": [-1] * 3, "maxs": [2, 2, 1], "files": ["lower", "upper"]}}
    meta |= {name: {"codebook": book, "files": [name]} for name in ("quats", "scales", "sh0")}
    meta["shN"] = {"count": 2, "bands": 1, "codebook": book, "files": ["palette", "labels"]}
    return zipped(members | {"meta.json": json.dumps(meta | changes)})


@pytest.mark.parametrize(
    ("version", "quats", "opacity"), [(2, (128, 236, 128, 255), 64), (3, (128, 203, 230, 255), 102)]
)
def test_a_sog_is_decoded_as_its_version_says(tmp_path, version, quats, opacity):
    (tmp_path / "a.sog").write_bytes(sog_of(quats, opacity, version=version))
    read = read_splats(tmp_path / "a.sog")
    assert read.means[0].tolist() == pytest.approx([1 - math.e, math.e**2 - 1, 0], abs=1e-4)
    assert read.rotations[0].tolist() == pytest.approx([0, 0.6, 0, 0.8] if version == 2 else [0, 0, 0.6, 0.8], abs=0.01)
    assert read.opacity_logits.sigmoid().item() == pytest.approx(0.25, abs=0.002)
    assert read.log_scales.tolist() == [[1, 2, 3]] and read.harmonics.ravel().tolist() == [4, 5, 6, *range(9, 18)]


def test_a_sogs_palette_finds_the_harmonics_that_splats_share(tmp_path):
    splats, kinds = cloud(6000, degree=2), cloud(40, degree=2, sheen=0.2).harmonics[:, 1:]
    splats.harmonics[:, 1:] = kinds[torch.arange(6000) % 40] + splats.harmonics[:, 1:] / 30
    write_splats(tmp_path / "a.sog", splats)
    assert_alike(read_splats(tmp_path / "a.sog"), splats, 0.04, [3.0, 0, 1])
    with zipfile.ZipFile(tmp_path / "a.sog") as archive:
        assert json.loads(archive.read("meta.json"))["shN"]["count"] < 3100


def glb_of(**changes):
    """Two splats, interleaved, with their rotations and opacities in whole numbers."""
    row = struct.pack("<3f4bB3x3H2x", 1, 2, 3, 0, 0, 127, 0, 51, 2, 4, 8) + struct.pack("<4h", 32767, 0, -32767, 0)
    layout = {"ROTATION": (12, 5120, "VEC4"), "OPACITY": (16, 5121, "SCALAR"), "SCALE": (20, 5123, "VEC3")}
    layout = {"POSITION": (0, 5126, "VEC3")} | {
        f"KHR_gaussian_splatting:{name}": own
        for name, own in (layout | {"SH_DEGREE_0_COEF_0": (28, 5122, "VEC3")}).items()
    }
    accessors = [
        {"bufferView": 0, "count": 2, "byteOffset": at, "componentType": kind, "type": shape, "normalized": kind < 5123}
        for at, kind, shape in layout.values()
    ]
    primitive = {"attributes": dict(zip(layout, range(5), strict=True)), "extensions": {"KHR_gaussian_splatting": {}}}
    tree = {"asset": {"version": "2.0"}, "meshes": [{"primitives": [primitive]}], "accessors": accessors}
    text = json.dumps(tree | {"bufferViews": [{"buffer": 0, "byteLength": 72, "byteStride": 36}]} | changes).encode()
    return struct.pack("<4s3I4s", b"glTF", 2, 100 + len(text), len(text), b"JSON") + text + b"H\0\0\0BIN\0" + 2 * row


def test_a_glb_may_be_interleaved_quantized_and_placed_by_its_nodes(tmp_path):
    quarter_turn = [0, 1, 0, 0, -1, 0, 0, 0, 0, 0, 1, 0, 0, 0, 10, 1]
    nodes = [{"mesh": 0, "scale": [2, 2, 2], "translation": [1, 0, 0]}, {"children": [0], "matrix": quarter_turn}]
    (tmp_path / "a.glb").write_bytes(glb_of(nodes=nodes))
    read = read_splats(tmp_path / "a.glb")
    np.testing.assert_allclose(read.means, [[-4, 3, 16]] * 2)
    np.testing.assert_allclose(covariances(read)[1], np.diag([64, 16, 256]), atol=1e-3)
    assert read.opacity_logits.sigmoid()[1] == pytest.approx(0.2) and read.harmonics[1].tolist() == [[1, 0, -1]]


def test_an_upright_glb_has_y_up(tmp_path):
    splats = cloud(1)
    to_file = write_splats(tmp_path / "a.glb", splats, upright=True)
    data = (tmp_path / "a.glb").read_bytes()
    position = struct.unpack_from("<3f", data, 28 + int.from_bytes(data[12:16], "little"))
    assert position == tuple(splats.means[0] * torch.tensor([-1, -1, 1])) == tuple(to_file.points(splats.means[0]))
    assert_alike(read_splats(tmp_path / "a.glb"), splats, 0.04, [3.0, 0, 1])


def test_a_compressed_ply_gives_each_splat_the_ranges_of_its_chunk(tmp_path):
    kinds = ("x", "y", "z"), ("scale_x", "scale_y", "scale_z"), "rgb"
    ranges = [f"{end}_{name}" for names in kinds for end in ("min", "max") for name in names]
    more = ["element vertex 257", *(f"property uint packed_{w}" for w in ("position", "rotation", "scale", "color"))]
    more += ["element sh 257", *(f"property uchar f_rest_{index}" for index in range(9))]
    chunks = np.array([[0] * 18, [1, 2, 3, 5, 6, 7, -3, -3, -3, -1, -1, -1, 0.5, 0.5, 0.5, 1, 1, 1]], "<f4")
    words = struct.pack("<4I", 1023 << 11, 2 << 30 | 946 << 20 | 512 << 10 | 512, 2047, 0xFF000033)
    data = ply_header(2, ranges, more=more).replace(b"vertex 2\n", b"chunk 2\n") + chunks.tobytes() + 257 * words
    (tmp_path / "a.ply").write_bytes(data + 257 * bytes([128, 160] + [128] * 7))
    first, last = read_splats(tmp_path / "a.ply")[:256], read_splats(tmp_path / "a.ply")[256]
    assert not first.means.any() and (last.means.tolist(), last.log_scales.tolist()) == ([1, 6, 3], [-3, -3, -1])
    assert last.rotations.tolist() == pytest.approx([0.6, 0, 0.8, 0], abs=0.002)
    assert last.opacity_logits.sigmoid() == pytest.approx(0.2)
    np.testing.assert_allclose(last.harmonics, [[1.77, 0, 0], [0, 0, 0], [1, 0, 0], [0, 0, 0]], atol=0.02)
    (tmp_path / "a.ply").write_bytes(data)
    with pytest.raises(UserError, match="too short"):
        read_splats(tmp_path / "a.ply")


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
    "scene.obj": (b"v 0 0 0", r"\.ply, \.spz, \.sog or \.glb"),
    "plain.sog": (BODY, "damaged"),
    "bare.sog": (zipped({}), "no 'meta.json'"),
    "list.sog": (zipped({"meta.json": "[]"}), "damaged"),
    "deep.sog": (zipped({"meta.json": "[" * 10**5}), "damaged"),
    "early.sog": (zipped({"meta.json": "{}"}), "version 1"),
    "vast.sog": (sog_of(count=10**9), "limit"),
    "short.sog": (sog_of(count=5), "does not suit the count"),
    "codebook.sog": (sog_of(scales={"codebook": [0], "files": ["scales"]}), "damaged"),
    "plain.glb": (BODY, "does not start with `glTF`"),
    "mesh.glb": (glb_of(meshes=[{"primitives": [{"attributes": {"POSITION": 0}}]}]), "no primitives with KHR"),
    "packed.glb": (glb_of(extensionsRequired=["EXT_meshopt_compression"]), "needs the extension 'EXT_meshopt"),
    "short.glb": (glb_of(bufferViews=[{"buffer": 0, "byteLength": 20, "byteStride": 36}]), "too short"),
    "mirror.glb": (glb_of(nodes=[{"mesh": 0, "scale": [1, 1, -1]}]), "stretch or mirror"),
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
    for length in range(len(whole) - 1, -1, -1 - len(whole) // 600):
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
