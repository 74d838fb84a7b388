import json
import struct
import zipfile
from functools import partial

import numpy as np
import pytest
import trimesh
from PIL import Image

from nerfcli.errors import NerfError
from nerfcli.meshes import formats, texture
from nerfcli.meshes.formats import Model, write
from nerfcli.meshes.kernels import kernels_for
from nerfcli.meshes.triangles import Mesh
from nerfcli.signature import is_ours

FAR = np.array([4.2e5 + 0.37, -5.3e6 - 0.21, 310.0])
BALL = trimesh.creation.icosphere(3)
MESH = Mesh(np.array(BALL.vertices, np.float32), np.array(BALL.faces, np.int32))
bake = partial(texture.bake, kernels=kernels_for("auto"))


def paint(points, normals=None):
    return (127.5 + 120 * np.sin(2 * points)).round().astype(np.uint8)


def model(origin=0.0, colors=None, scale=1.0):
    colors = colors or paint(BALL.vertices)
    return Model(np.array(BALL.vertices) * scale + origin, MESH.vertices, MESH.faces, colors)


def gltf_document(path):
    content = path.read_bytes()
    magic, version, length, text_length, kind = struct.unpack_from("<4sIII4s", content)
    assert (magic, version, length, kind) == (b"glTF", 2, len(content), b"JSON") and length % 4 == 0
    return json.loads(content[20 : 20 + text_length]), content[28 + text_length :]


@pytest.mark.parametrize("suffix", [".ply", ".obj", ".glb", ".stl"])
@pytest.mark.parametrize(("origin", "scale"), [(0.0, 1.0), (FAR, 1.0), (0.0, 1e-6), (FAR, 1e4)])
def test_every_format_keeps_a_millionth_of_the_size_anywhere(tmp_path, suffix, origin, scale):
    path, written = tmp_path / f"ball{suffix}", model(origin, scale=scale)
    write(written, [path])
    triangles = trimesh.load_mesh(path, process=False).triangles
    if suffix == ".stl":
        triangles = triangles + np.array(path.read_bytes()[:80].rstrip(b"\0").split()[1:], float)
    np.testing.assert_allclose(triangles, written.vertices[MESH.faces], rtol=0, atol=2e-6 * scale)


@pytest.mark.parametrize("suffix", [".ply", ".obj"])
def test_colours_and_normals_are_read_back(tmp_path, suffix):
    write(model(), [tmp_path / f"ball{suffix}"])
    read = trimesh.load(tmp_path / f"ball{suffix}", process=False)
    np.testing.assert_array_equal(read.visual.vertex_colors[:, :3], paint(BALL.vertices))
    np.testing.assert_allclose(read.vertex_normals, BALL.vertices, atol=1e-3)


@pytest.mark.parametrize("textured", [False, True])
def test_a_glb_is_not_metallic(tmp_path, textured):
    write(model(colors=bake(MESH, 64, paint) if textured else None), [tmp_path / "ball.glb"])
    document, _ = gltf_document(tmp_path / "ball.glb")
    material = document["materials"][document["meshes"][0]["primitives"][0]["material"]]
    assert material["pbrMetallicRoughness"]["metallicFactor"] == 0


def test_a_glb_has_linear_colours(tmp_path):
    grey = np.full((len(MESH.vertices), 3), 188, np.uint8)  # half of white's light, in sRGB
    write(Model(np.array(BALL.vertices), MESH.vertices, MESH.faces, grey), [tmp_path / "ball.glb"])
    document, buffer = gltf_document(tmp_path / "ball.glb")
    primitive = document["meshes"][0]["primitives"][0]
    view = document["bufferViews"][document["accessors"][primitive["attributes"]["COLOR_0"]]["bufferView"]]
    np.testing.assert_allclose(np.frombuffer(buffer, "<f4", grey.size, view["byteOffset"]), 0.5, atol=0.005)


@pytest.mark.parametrize("names", [["ball.glb"], ["ball.obj", "ball.mtl", "ball.png"]])
def test_a_texture_shows_the_colour_of_each_place(tmp_path, names):
    pytest.importorskip("xatlas")
    write(model(FAR, bake(MESH, 128, paint)), [tmp_path / name for name in names])
    read = trimesh.load_mesh(tmp_path / names[0], process=False)
    material = read.visual.material
    picture = material.baseColorTexture if names[0].endswith(".glb") else material.image
    assert picture.size == (128, 128)
    for weights in ([1 / 3, 1 / 3, 1 / 3], [1, 0, 0]):  # the corners show whether charts bleed at their seams
        uv, places = (np.einsum("k,fkc->fc", weights, values[read.faces]) for values in (read.visual.uv, read.vertices))
        u, v = (uv * 128).astype(int).clip(0, 127).T
        assert np.abs(np.asarray(picture)[127 - v, u].astype(int) - paint(places - FAR)).max() <= 12


def test_a_failed_write_keeps_every_earlier_file(tmp_path, monkeypatch):
    def full_disk(*arguments, **options):
        raise OSError(28, "No space left on device")

    paths = [tmp_path / name for name in ("ball.obj", "ball.mtl", "ball.png")]
    for path in paths:
        path.write_text("earlier")
    monkeypatch.setattr(formats.iio, "imwrite", full_disk)
    with pytest.raises(NerfError, match="No space left"):
        write(model(colors=bake(MESH, 64, paint)), paths)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"] * 3


@pytest.mark.parametrize("textured", [False, True])
def test_a_usdz_passes_every_validator_and_holds_the_model(tmp_path, textured):
    pytest.importorskip("pxr")
    from pxr import Usd, UsdGeom, UsdValidation

    path, written = tmp_path / "my ball.usdz", model(FAR, bake(MESH, 128, paint) if textured else None)
    write(written, [path])
    stage, registry = Usd.Stage.Open(str(path)), UsdValidation.ValidationRegistry()
    errors = UsdValidation.ValidationContext(registry.GetOrLoadAllValidators()).Validate(stage)
    assert [error.GetMessage() for error in errors] == [] and is_ours(path)
    assert UsdGeom.GetStageUpAxis(stage) == "Y" and UsdGeom.GetStageMetersPerUnit(stage) == 1
    mesh = UsdGeom.Mesh(stage.GetPrimAtPath("/Scan/Mesh"))
    points = trimesh.transform_points(mesh.GetPointsAttr().Get(), np.array(mesh.ComputeLocalToWorldTransform(0)).T)
    np.testing.assert_allclose(points, written.vertices, rtol=0, atol=2e-6)
    if textured:
        u, v = (
            (np.array(UsdGeom.PrimvarsAPI(mesh).GetPrimvar("st").ComputeFlattened()) * 128).astype(int).clip(0, 127).T
        )
        picture = np.asarray(Image.open(zipfile.Path(path, "texture.jpg").open("rb"))).astype(int)
        corners = points[np.array(mesh.GetFaceVertexIndicesAttr().Get())]
        assert np.abs(picture[127 - v, u] - paint(corners - FAR)).mean() < 3


def test_the_largest_default_texture_leaves_room_for_the_faces_in_ten_megabytes(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (1024, 1024, 3), np.uint8).repeat(4, 0).repeat(4, 1)
    write(model(colors=texture.Texture(MESH.vertices[:, :2] % 1, MESH.faces, noise)), [tmp_path / "ball.glb"])
    assert 3e6 < (tmp_path / "ball.glb").stat().st_size < 6.1e6
