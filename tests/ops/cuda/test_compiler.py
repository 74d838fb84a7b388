"""The real NVRTC, and the choice of what to ask it for."""

import itertools
import sys

import pytest
import torch

from nerfcli.config.files import presets, read_config
from nerfcli.errors import NerfError
from nerfcli.ops import driver, field_check
from nerfcli.ops.cuda import compiler, fused, launcher
from nerfcli.ops.cuda.compiler import Program
from nerfcli.ops.cuda.stages import encoder_program

STAGES = [
    Program(path.name) for path in sorted(compiler.FOLDER.glob("cuda/*.cu")) if path.stem not in ("encoder", "field")
]
PRESET_LEVEL_DIMS = sorted({read_config(name).field.level_dim for name in presets()})
PRESET_ENCODERS = [encoder_program(3, level_dim, half) for level_dim in PRESET_LEVEL_DIMS for half in (False, True)]
NARROW = (16, 16), (32, 16)  # one layer each, which compiles several times sooner
NVRTC_12_6, NVRTC_13 = [50, 60, 61, 70, 75, 80, 86, 89, 90], [75, 80, 86, 89, 90, 100, 120]


def assert_compiles(program, target):
    image = compiler.compile_program(program, target)
    names = launcher.signatures(program)
    assert image.startswith(b"\x7fELF") and len(names) == program.source.count(b"\nKERNEL ") > 0
    assert all(f".text.{name}\0".encode() in image for name in names)


@pytest.mark.parametrize("target", ["sm_75", "sm_86", "sm_90", "sm_120"])
def test_every_kernel_of_the_presets_compiles(target):
    assert {program.file for program in STAGES} == {"adam.cu", "marching.cu", "occupancy.cu", "resampling.cu"}
    for program in STAGES + PRESET_ENCODERS:
        assert_compiles(program, target)


@pytest.mark.parametrize(
    ("target", "shape"),
    [("sm_86", (*field_check.USUAL_FIELDS[0], True)), ("sm_75", (1, *NARROW, False)), ("sm_120", (2, *NARROW, True))],
)
def test_the_fused_field_compiles(target, shape):
    assert_compiles(fused.program_for(*shape), target)


@pytest.mark.parametrize(("input_dim", "level_dim"), list(itertools.product((2, 3, 4, 5), (1, 2, 4, 8))))
def test_the_encoder_compiles_in_every_shape(input_dim, level_dim):
    for half in {False, level_dim > 1}:
        assert_compiles(encoder_program(input_dim, level_dim, half), "sm_86")


def test_half_precision_adds_a_row_of_four_with_two_atomics_for_each_corner():
    ptx = compiler.compile_program(encoder_program(3, 4, half=True), "compute_75")
    assert ptx.endswith(b"\0")  # the driver reads PTX as a C string
    assert ptx.count(b"red.global.add.noftz.f16x2") == 8 * 2 and b"atom." not in ptx


def test_marching_has_no_fused_multiply_add_that_could_make_its_two_passes_differ():
    ptx = compiler.compile_program(Program("marching.cu"), "compute_75")
    assert b"mul.rn.f32" in ptx and b"fma." not in ptx


def test_other_kernels_round_a_product_and_a_sum_once():
    assert b"fma.rn.f32" in compiler.compile_program(encoder_program(3, 1, half=False), "compute_75")


def test_a_failed_compile_shows_the_compilers_words_and_the_remedy():
    with pytest.raises(NerfError, match=r"(?s)encoder\.cu for sm_86.*--backend reference.*INPUT_DIM"):
        compiler.compile_program(Program("encoder.cu"), "sm_86")


@pytest.mark.parametrize(
    ("card", "known", "target"),
    [(86, NVRTC_13, "sm_86"), (61, NVRTC_12_6, "sm_61"), (120, NVRTC_12_6, "compute_90"), (61, NVRTC_13, None)],
)
def test_a_card_gets_machine_code_unless_it_is_newer_than_nvrtc(card, known, target):
    assert compiler.target_for(card, known) == target


def unavailable_with(patch, torch_cuda="13.0", nvrtc=(13, 5), driver_cuda=(13, 0), card=86):
    patch.setattr(torch.version, "cuda", torch_cuda)
    patch.setattr(driver, "version", lambda: driver_cuda)
    patch.setattr(driver, "architecture", lambda device: card)
    if nvrtc:
        patch.setattr(compiler, "version", lambda: nvrtc)
        patch.setattr(compiler, "architectures", lambda: NVRTC_13 if nvrtc[0] == 13 else NVRTC_12_6)
    else:
        patch.setitem(sys.modules, "cuda.bindings", None)
    return compiler.why_unavailable.__wrapped__(torch.device("cuda", 0))


@pytest.mark.parametrize("setting", [{}, {"torch_cuda": "12.6", "nvrtc": (12, 6), "card": 120}])
def test_nothing_is_in_the_way_when_the_driver_is_as_new_as_nvrtcs_major_version(monkeypatch, setting):
    assert unavailable_with(monkeypatch, **setting) is None


@pytest.mark.parametrize(
    ("setting", "remedy"),
    [
        ({"torch_cuda": "12.8", "driver_cuda": (12, 8)}, "nvidia-cuda-nvrtc-cu12"),
        ({"torch_cuda": "12.6", "card": 61}, "nvidia-cuda-nvrtc-cu12"),
        ({"card": 61}, "reference back end"),
        ({"nvrtc": None}, 'pip install "cuda-bindings==13.*"'),
        ({"torch_cuda": None}, "reference back end"),
    ],
)
def test_parts_that_do_not_fit_together_are_named_with_a_remedy(monkeypatch, setting, remedy):
    assert remedy in unavailable_with(monkeypatch, **setting)
