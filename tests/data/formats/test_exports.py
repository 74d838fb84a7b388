"""The readers of other programs' exports, against those programs' own projections."""

import json
import re
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from PIL import Image

from nerfcli.config import DataConfig
from nerfcli.data.formats.detection import Survey
from nerfcli.data.images import frame_depth, read_photograph
from nerfcli.data.reading import read_capture
from nerfcli.errors import UserError
from nerfcli.poses.sources import needs_poses
from tests.data.formats import exports
from tests.data.formats.captures import POSES, SIZE, assert_paired, save_pictures
from tests.data.formats.exports import CONFIDENCE, JPEGS, MILLIMETRES, POINTS, WRITERS, local, write
from tests.data.formats.test_damage import EDITS, assert_sound_or_refused, damaged, seeded

VARIANTS = [
    ("Polycam", {"kind": "corrected_"}),
    ("Record3D", {"packed": True}),
    ("Metashape", {"kind": "fisheye", "owner": "chunk"}),
    ("Metashape", {"kind": "spherical"}),
    ("RealityCapture CSV", {"header": "#name,x,y,alt,yaw,pitch,roll,f_35mm,px_norm,py_norm,k1,k2,k3,k4,t1,t2"}),
    *(
        ("Meshroom", {"version": (1, minor, patch)})
        for minor, patch in [(0, 0), (2, 0), (2, 1), (2, 4), (2, 6), (2, 8)]
    ),
    ("Meshroom", {"rig": True}),
    *(("OpenSfM", {"kind": kind, "inside": "opensfm"}) for kind in ("perspective", "fisheye", "spherical")),
    ("Bundler", {"undistorted": True}),
    ("NVM", {"header": "NVM_V3 FixedK 50 18 54 16 0"}),
    ("NVM", {"by_colmap": True}),
    ("NSVF", {"matrix": False}),
    ("ScanNet", {"shrunk": True}),
]


def frame_of(capture, picture):
    return int((capture.cameras.poses - torch.from_numpy(POSES[picture])).flatten(1).norm(dim=1).argmin())


def assert_projects_as(capture, project):
    assert_paired(capture)
    for picture in 0, 7:
        uv = capture.cameras.project(frame_of(capture, picture), torch.from_numpy(POINTS))[0]
        np.testing.assert_allclose(uv.numpy() * SIZE, project(local(picture)), atol=1e-5)


def edit(path, old, new):
    text = path.read_text()
    assert re.search(old, text)
    path.write_text(re.sub(old, new, text))


@pytest.mark.parametrize(("name", "options"), [*((name, {}) for name in WRITERS), *VARIANTS])
def test_points_land_where_the_program_itself_puts_them(tmp_path, name, options):
    project = WRITERS[name](tmp_path, **options)
    capture = read_capture(tmp_path)
    assert capture.format == name
    assert_projects_as(capture, project)


@pytest.mark.parametrize("name", WRITERS)
def test_the_source_and_the_zip_give_the_same_frames_as_the_folder(tmp_path, name):
    project = WRITERS[name](tmp_path / "scan")
    capture = read_capture(tmp_path / "scan")
    assert not needs_poses(tmp_path / "scan")
    for other in capture.source, shutil.make_archive(tmp_path / "scan", "zip", tmp_path, "scan"):
        again = read_capture(other)
        assert (again.names, again.splits) == (capture.names, capture.splits)
        assert_projects_as(again, project)


@pytest.mark.parametrize("name", WRITERS)
def test_a_capture_knows_every_file_that_it_was_read_from(tmp_path, name):
    project = WRITERS[name](tmp_path)
    known = read_capture(tmp_path).all_paths
    assert all(path.is_file() for path in known)
    for path in [path for path in tmp_path.rglob("*") if path.is_file() and path not in known]:
        path.unlink()
    assert read_capture(tmp_path).all_paths == known
    assert_projects_as(read_capture(tmp_path), project)


@pytest.mark.parametrize("name", [name for name in WRITERS if name != "NeRF++"])
def test_reduced_copies_keep_the_field_of_view(tmp_path, name):
    WRITERS[name](tmp_path)
    whole = read_capture(tmp_path)
    save_pictures(tmp_path / "small", [path.name for path in whole.image_paths], (20, 15))
    small = read_capture(tmp_path, DataConfig(images="small"))
    assert small.cameras.size(0) == (20, 15)
    torch.testing.assert_close(small.cameras.intrinsics, whole.cameras.intrinsics)


@pytest.mark.parametrize(
    ("name", "options", "known"),
    [
        ("Polycam", {}, (CONFIDENCE > 0) & (MILLIMETRES <= 5000)),
        ("Record3D", {}, True),
        ("Record3D", {"packed": True}, CONFIDENCE > 0),
        ("3D Scanner App", {}, CONFIDENCE > 0),
    ],
)
def test_depth_is_in_metres_and_unknown_where_the_phone_doubts_it(tmp_path, name, options, known):
    WRITERS[name](tmp_path, **options)
    np.testing.assert_allclose(frame_depth(read_capture(tmp_path), 3), known * MILLIMETRES / 1000, 1e-6)


def test_scannets_depth_is_moved_into_the_colour_cameras_view(tmp_path):
    exports.scannet(tmp_path)
    x, y = (np.arange(16) + 0.5) * 2.5, (np.arange(12) + 0.5) * 2.5
    columns, rows = np.rint((x - 20.5) / 50 * 10 + 7.5).astype(int), np.rint((y - 15) / 54 * 10.8 + 5.5).astype(int)
    np.testing.assert_allclose(frame_depth(read_capture(tmp_path), 3), MILLIMETRES[rows][:, columns] / 1000, 1e-6)


@pytest.mark.parametrize("content", [b"", b"bvx2" + bytes(60) + b"bvx$", b"\0" * 99])
def test_damaged_packed_depth_is_refused_by_name(tmp_path, content):
    exports.record3d(tmp_path, packed=True)
    (tmp_path / "rgbd/0.depth").write_bytes(content)
    with pytest.raises(UserError, match=r"0\.depth"):
        frame_depth(read_capture(tmp_path), 0)


@pytest.mark.parametrize("name", ["Meshroom", "OpenSfM", "Bundler", "NVM"])
def test_points_come_with_the_frames_that_see_them(tmp_path, name):
    WRITERS[name](tmp_path)
    points = read_capture(tmp_path).points
    np.testing.assert_allclose(points.positions, POINTS)
    seen = [] if name == "OpenSfM" else [[point, frame] for point in range(len(POINTS)) for frame in (2, 5)]
    assert points.observations.tolist() == seen


def test_polycams_corrected_cameras_go_only_with_corrected_pictures_whose_rim_is_left_out(tmp_path):
    exports.polycam(tmp_path)
    exports.polycam(tmp_path, "corrected_")
    for seed, path in enumerate((tmp_path / "keyframes/corrected_images").iterdir()):
        picture = np.pad(np.random.default_rng(seed).integers(120, 220, (26, 36), np.uint8), ((2, 2), (1, 3)))
        picture[10:20, 10:20] = 0
        Image.fromarray(picture).save(path, quality=95)
    capture = read_capture(tmp_path)
    assert capture.names[0] == "keyframes/corrected_images/1000000.jpg"
    used = read_photograph(capture, 0, SIZE, DataConfig()).used
    assert used[2:-2, 1:-3].all()
    assert used.sum() == 26 * 36
    shutil.rmtree(tmp_path / "keyframes/corrected_images")
    capture = read_capture(tmp_path)
    assert (capture.source.parent.name, capture.names[0]) == ("cameras", "keyframes/images/1000000.jpg")


def test_frames_that_the_scanner_app_did_not_photograph_get_no_warning(tmp_path, caplog):
    exports.scanner_app(tmp_path)
    assert read_capture(tmp_path).up_hint.tolist() == [0, 1, 0]
    assert "Skipping" not in caplog.text


def test_dtus_masks_show_the_object_unless_an_option_says_otherwise(tmp_path):
    exports.dtu(tmp_path)
    capture = read_capture(tmp_path)
    assert (capture.files[3].empty_mask.name, capture.files[3].ignore_mask) == ("003.png", None)
    np.testing.assert_allclose(capture.box_hint, [[-1.5, -3, -1.8], [2.5, 1, 2.2]])
    files = read_capture(tmp_path, DataConfig(ignore_masks="mask")).files[3]
    assert (files.empty_mask, files.ignore_mask.name) == (None, "003.png")


def test_nsvfs_prefixes_are_its_splits(tmp_path):
    exports.nsvf(tmp_path)
    assert read_capture(tmp_path).splits == ["train"] * 7 + ["test"] * 3
    for path in tmp_path.glob("*/1_0009.*"):
        path.rename(path.with_stem("2_0009"))
    assert read_capture(tmp_path).splits[7:] == ["val", "val", "test"]


def test_metashapes_unaligned_cameras_and_smaller_components_are_left_out_with_a_warning(tmp_path, caplog):
    exports.metashape(tmp_path)
    edit(tmp_path / "my cameras.xml", '(id="[12]" sensor_id="3" component_id=)"0"', r'\1"1"')
    edit(tmp_path / "my cameras.xml", '(<camera id="4"[^>]*>)<transform>[^<]*</transform>', r"\1")
    assert_paired(read_capture(tmp_path), [0, 3, 5, 6, 7, 8, 9])
    assert "2 components" in caplog.text
    assert "IMG 4.5" in caplog.text


def test_up_is_away_from_the_earths_centre_in_a_georeferenced_chunk(tmp_path):
    exports.metashape(tmp_path)
    edit(tmp_path / "my cameras.xml", "<translation>[^<]*", "<translation>0 3822000 5096000")
    up = read_capture(tmp_path).up_hint
    np.testing.assert_allclose(up / up.norm(), [0, 0.6, 0.8], atol=1e-4)


def test_a_slight_skew_is_dropped_with_its_effect_in_pixels(tmp_path, caplog):
    exports.metashape(tmp_path, terms="<b2>0.2</b2>")
    assert_paired(read_capture(tmp_path))
    assert "without the skew b2, which moves no pixel by more than 0.054" in caplog.text


def test_a_sensor_without_a_calibration_has_the_focal_length_of_its_tags(tmp_path):
    exports.metashape(tmp_path)
    tags = '<property name="pixel_width" value="0.05"/><property name="focal_length" value="5"/>'
    edit(tmp_path / "my cameras.xml", "(?s)<calibration.*</calibration>", tags)
    assert_projects_as(read_capture(tmp_path), lambda points: 50 * points[:, :2] / points[:, 2:] + [20, 15])


def test_bundlers_list_may_have_any_name_and_undistorted_copies_lose_their_terms(tmp_path):
    exports.bundler(tmp_path)
    (tmp_path / "list.txt").rename(tmp_path / "ordered names.txt")
    write(tmp_path / "README.txt", "A scan of a box")
    assert read_capture(tmp_path).cameras.distortion.any()
    save_pictures(tmp_path / "undistorted", JPEGS)
    assert not read_capture(tmp_path, DataConfig(images="undistorted")).cameras.distortion.any()


@pytest.mark.parametrize("named", ["", "opensfm", "opensfm/bundle_r000.out"])
def test_opendronemaps_bundle_is_paired_with_its_own_list_and_the_original_pictures(tmp_path, named):
    project = exports.bundler(tmp_path / "images")
    write(tmp_path / "opensfm/image_list.txt", "\n".join(["lost.jpg", *JPEGS][::-1]))
    write(tmp_path / "opensfm/list_r000.out", "\n".join(["lost.jpg", *JPEGS]))
    write(tmp_path / "opensfm/list_r001.out", "other.jpg")
    (tmp_path / "images/bundle/bundle.out").rename(tmp_path / "opensfm/bundle_r000.out")
    (tmp_path / "images/list.txt").unlink()
    save_pictures(tmp_path / "opensfm/undistorted/images", [f"{name}.tif" for name in JPEGS])
    capture = read_capture(tmp_path / named)
    assert capture.names == [f"images/{name}" for name in JPEGS]
    assert_projects_as(capture, project)


@pytest.mark.parametrize("named", ["", "MeshroomCache", "MeshroomCache/SfMExpanding"])
def test_meshrooms_expanded_model_is_found_and_the_steps_before_it_are_passed_over(tmp_path, named):
    project = exports.meshroom(tmp_path)
    (model,) = tmp_path.rglob("cameras.sfm")
    for node in ("CameraInit/a1/cameraInit.sfm", "SfMBootStrapping/a1/cameras.sfm"):
        content = json.loads(model.read_text())
        write(tmp_path / "MeshroomCache" / node, json.dumps(content | {"poses": content["poses"][:2]}))
    (tmp_path / "MeshroomCache/StructureFromMotion").rename(tmp_path / "MeshroomCache/SfMExpanding")
    write(tmp_path / "scan.mg", "{}")
    capture = read_capture(tmp_path / named)
    assert capture.source.parts[-3] == "SfMExpanding"
    assert_projects_as(capture, project)


def test_pictures_of_one_name_in_two_folders_need_a_choice(tmp_path):
    exports.metashape(tmp_path)
    shutil.copytree(tmp_path / "shoot/photos", tmp_path / "undistorted")
    with pytest.raises(UserError, match=r"Both .* could be the picture.*--data\.images"):
        read_capture(tmp_path)
    assert read_capture(tmp_path, DataConfig(images="shoot/photos")).names[0] == f"shoot/photos/{JPEGS[0]}"


def test_a_csv_that_a_spreadsheet_saved_reads_the_same(tmp_path):
    project = exports.reality_capture_csv(tmp_path)
    rows = [line.split(",") for line in (tmp_path / "registration.csv").read_text().splitlines()]
    lines = [";".join([f'"{name}"', *(cell.replace(".", ",") for cell in cells)][::-1]) for name, *cells in rows]
    (tmp_path / "registration.csv").write_text("\r\n".join([*lines, ";;;", ""]), encoding="utf-8-sig")
    assert_projects_as(read_capture(tmp_path), project)


def test_an_upright_pictures_longer_side_is_realitycaptures_film(tmp_path):
    exports.reality_capture_xmp(tmp_path)
    save_pictures(tmp_path, JPEGS, (30, 40))
    pixels = read_capture(tmp_path).cameras.intrinsics[0].numpy() * [30, 40, 30, 40]
    np.testing.assert_allclose(pixels, [50, 50, 15 - 1.6, 20 + 0.8])


@pytest.mark.parametrize(
    ("name", "options", "change", "words"),
    [
        ("Record3D", {}, (r'(?s)"poses".*"K"', f'"poses": {[[0, 0, 0, 1, 0, 0, 0]] * 10}, "K"'), "front camera"),
        ("Record3D", {}, (r'(?s)"K".*?\]', f'"K": {exports.K.ravel().tolist()}'), "column by column"),
        ("Metashape", {"kind": "cylindrical"}, None, "cylindrical is not supported"),
        ("Metashape", {"terms": "<b2>5</b2>"}, None, "skew b2, which is not supported"),
        ("Metashape", {"terms": "<fx>90</fx><fy>90</fy>"}, None, "PhotoScan's p1 and p2"),
        ("Metashape", {}, ("</cameras>", '<camera master_id="1" label="left"/></cameras>'), "left belongs to a rig"),
        ("Metashape", {}, ("IMG 3.5", "IMG 1.5"), "several cameras with the label"),
        ("Metashape", {}, ("</document>", ""), "not valid XML"),
        ("RealityCapture XMP", {"model": "division"}, None, "division is not supported"),
        ("RealityCapture CSV", {"header": "#name,x,y,alt,omega,phi,kappa"}, None, "Internal/External"),
        ("RealityCapture CSV", {}, (r"(IMG (.)\.5\.jpg),[^,]*,[^,]*", r"\1,14.400\2,50.1"), "longitude and latitude"),
        ("Meshroom", {"version": (1, 3, 0)}, None, r"version 1\.3\.0"),
        ("Meshroom", {"distortionType": "fisheye1"}, None, "fisheye1 is not supported"),
        ("Meshroom", {"undistortionType": "3deanamorphic4"}, None, "3deanamorphic4"),
        ("OpenSfM", {"kind": "dual"}, None, "dual is not supported"),
        ("Bundler", {}, ("v0.3", "v0.4"), r"version 0\.4"),
        ("Bundler", {}, ("11 12", "10 12"), "10 cameras, but .* 11 names"),
        ("Bundler", {}, ("11 12", "11 13"), "cut short"),
        ("NVM", {"header": "NVM_V3_R9T"}, None, "NVM_V3_R9T"),
        ("NVM", {"header": "NVM_V3 FixedK 50 18 54 16 0.1"}, None, "FixedK without a radial term"),
        ("DTU", {"skew": 3}, None, "skew, which is not supported"),
        ("ScanNet", {}, ("20.0", "90"), "fits neither"),
    ],
)
def test_what_cannot_be_read_for_certain_is_refused_by_name(tmp_path, name, options, change, words):
    WRITERS[name](tmp_path, **options)
    if change:
        edit(Survey(tmp_path).usual[0].files[0], *change)
    with pytest.raises(UserError, match=words):
        read_capture(tmp_path)


@pytest.mark.parametrize(
    ("file", "content", "words"),
    [
        ("scan.psx", "", "Metashape project.*Export Cameras"),
        ("sfm_data.json", "{}", "OpenMVG"),
        ("seq-01/frame-000000.pose.txt", "", "7-Scenes"),
        ("cameras.json", json.dumps([{"img_name": "a"}]), "Gaussian"),
    ],
)
def test_poses_without_a_reader_are_named_and_not_found_anew(tmp_path, file, content, words):
    save_pictures(tmp_path / "images")
    write(tmp_path / file, content)
    assert not needs_poses(tmp_path)
    for path in tmp_path, tmp_path / file:
        with pytest.raises(UserError, match=words):
            read_capture(path)


@pytest.mark.parametrize("file", ["00.xmp", "notes.xml", "log.csv", "metadata.json", "slurm.out", "intrinsics.txt"])
def test_other_files_with_such_names_are_no_poses(tmp_path, file):
    save_pictures(tmp_path)
    write(tmp_path / file, 'name,latitude,longitude,alt,yaw <x name="date"/>')
    assert needs_poses(tmp_path)


@pytest.fixture(scope="module", params=WRITERS)
def source(request, tmp_path_factory):
    WRITERS[request.param](folder := tmp_path_factory.mktemp("export"))
    return Survey(folder).usual[0].files[0]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(seeded, max_examples=20)
@given(EDITS)
def test_damaged_bytes_give_sound_cameras_or_a_refusal(source, edits):
    with damaged(source, edits, keep_length=False):
        assert_sound_or_refused(source)
