"""The launcher, the cache and the comparison on first use."""

import ctypes
import logging
import multiprocessing
import shutil
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch

from nerfcli.errors import NerfError
from nerfcli.ops import cuda, driver, examples, reference
from nerfcli.ops.cuda import cache, compiler, fused, launcher
from nerfcli.ops.cuda.compiler import Program
from nerfcli.ops.cuda.library import LIBRARY
from nerfcli.ops.cuda.stages import encoder_program
from nerfcli.ops.structures import AdamSlot, Marching
from tests.ops.cuda.host import STREAM, Driver, on_the_host

CPU = torch.device("cpu")
SUPPORT = examples.to_occupy(4)[1]


def pick_bricks():
    assert torch.equal(cuda.CudaBackend.wanted_bricks(SUPPORT, 17, None), reference.wanted_bricks(SUPPORT, 17, None))


def compiles_of_a_new_process(folder):
    with on_the_host(folder):
        pick_bricks()
        return LIBRARY.compiles


@pytest.fixture
def edit_source(tmp_path, monkeypatch):
    folder = shutil.copytree(compiler.FOLDER, tmp_path / "csrc")
    monkeypatch.setattr(compiler, "FOLDER", folder)

    def edit(name, old, new):
        text = (folder / name).read_text()
        assert old in text
        (folder / name).write_text(text.replace(old, new))
        compiler.headers.cache_clear()

    yield edit
    compiler.headers.cache_clear()


def test_a_kernels_parameters_are_read_from_its_source():
    parameters = launcher.signatures(encoder_program(3, 2, half=True))["table_gradient"]
    assert [(it.name, it.dtype or it.ctype, it.written) for it in parameters] == [
        ("count", ctypes.c_longlong, False),
        ("points", torch.float32, False),
        ("levels", torch.int32, False),
        ("shift", ctypes.c_float, False),
        ("smooth", ctypes.c_int, False),
        ("grad_features", torch.float16, False),
        ("grad_table", torch.float16, True),
    ]


@pytest.mark.parametrize("wrong", [SUPPORT.float(), SUPPORT.to("meta")])
def test_a_tensor_of_another_type_or_device_never_reaches_a_kernel(host, wrong):
    pick_bricks()
    kernels = LIBRARY.kernels(Program("occupancy.cu"), CPU, list)
    with pytest.raises(TypeError, match=r"support as torch\.bool on cpu"):
        kernels.launch("wanted_bricks", 64, 4, wrong, None, torch.empty(64, dtype=torch.bool))


def test_an_output_is_refused_rather_than_copied(host):
    pick_bricks()
    kernels = LIBRARY.kernels(Program("occupancy.cu"), CPU, list)
    with pytest.raises(ValueError, match="writes wanted"):
        kernels.launch("wanted_bricks", 64, 4, SUPPORT, None, torch.empty(128, dtype=torch.bool)[::2])


def test_launches_follow_torchs_current_stream(host, monkeypatch):
    pick_bricks()
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: SimpleNamespace(cuda_stream=0))
    pick_bricks()
    assert [launch.stream for launch in host.launches[-2:]] == [STREAM, driver.LEGACY_STREAM]


def test_threads_without_a_context_can_launch_and_share_one_compile(tmp_path):
    with on_the_host(tmp_path), ThreadPoolExecutor(4) as pool:
        for future in [pool.submit(pick_bricks) for _ in range(4)]:
            future.result()
        assert LIBRARY.compiles == 1


@pytest.mark.parametrize(
    ("status", "error"),
    [("CUDA_ERROR_ILLEGAL_ADDRESS", NerfError), ("CUDA_ERROR_OUT_OF_MEMORY", torch.OutOfMemoryError)],
)
def test_a_failed_launch_raises_and_leaves_the_threads_context_as_it_was(status, error):
    failing = Driver()
    failing.contexts.append("another device's context")
    failing.cuLaunchKernel = lambda *_: (SimpleNamespace(name=status),)
    with on_the_host(bindings=failing), pytest.raises(error, match="cuLaunchKernel"):
        pick_bricks()
    assert failing.contexts == ["another device's context"]


def test_one_line_announces_the_compiles_and_a_later_process_needs_none(tmp_path, caplog):
    with caplog.at_level(logging.INFO, "nerfcli"):
        with on_the_host(tmp_path):
            pick_bricks()
            cuda.CudaBackend.resample(*examples.to_resample(MARCHING))
            assert LIBRARY.compiles == 2
        assert compiles_of_a_new_process(tmp_path) == 0
    assert len(caplog.messages) == 1 and "Compiling" in caplog.messages[0]


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1], lambda data: data[:-1] + b"?"])
def test_a_damaged_cache_file_is_replaced(tmp_path, damage):
    compiles_of_a_new_process(tmp_path)
    (file,) = tmp_path.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert [compiles_of_a_new_process(tmp_path) for _ in range(2)] == [1, 0]


def test_a_cache_that_cannot_be_written_costs_only_a_warning(tmp_path, caplog):
    (tmp_path / "a file").touch()
    assert compiles_of_a_new_process(tmp_path / "a file" / "cache") == 1
    assert "compiled again next time" in caplog.text


def test_a_reader_sees_whole_images_while_two_processes_write(tmp_path):
    path, images = tmp_path / "kernel.bin", [bytes([number]) * (number << 18) for number in (1, 2)]
    cache.write(path, images[0])
    fork = multiprocessing.get_context("fork")
    writers = [
        fork.Process(target=lambda image=image: [cache.write(path, image) for _ in range(20)]) for image in images
    ]
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers):
        assert cache.read(path) in images
    assert [writer.exitcode for writer in writers] == [0, 0] and list(tmp_path.iterdir()) == [path]


def test_the_cache_is_keyed_on_source_headers_options_architecture_and_compiler(edit_source, monkeypatch):
    def key(program=encoder_program(3, 2, half=False), target="sm_86"):  # noqa: B008
        return cache.path_for(program, target).name.rpartition("-")[2]

    keys = [key(), key(target="sm_89"), key(encoder_program(3, 4, half=False)), key(encoder_program(3, 2, half=True))]
    for name in ("cuda/encoder.cu", "core/grid.h"):
        edit_source(name, "UNROLL", " UNROLL")
        keys.append(key())
    monkeypatch.setattr(compiler, "version", lambda: (99, 0))
    assert len({*keys, key()}) == len(keys) + 1


def encode(half):
    layout = examples.layout(3, 4)
    with torch.autocast("cpu", torch.float16, enabled=half):
        cuda.CudaBackend.encode(*examples.points_and_table(layout), layout)


MARCHING = Marching(1 / 32, False, 1e-2, 8)
MISTAKES = {
    "features": ("encoder.cu", "weights[corner] * values", "weights[0] * values", lambda: encode(False)),
    "point gradient": ("encoder.cu", "derivative(products, axis)", "derivative(products, 0)", lambda: encode(False)),
    "paired atomics": ("encoder.cu", "terms[feature + 1]", "terms[feature]", lambda: encode(True)),
    "skipping": (
        "marching.cu",
        "most(1, stepping",
        "most(1, 4 * stepping",
        lambda: cuda.CudaBackend.march(*examples.to_march(MARCHING, True)),
    ),
    "resampling": (
        "resampling.cu",
        "if (kept) boosts",
        "if (!kept && last < 0) boosts",
        lambda: cuda.CudaBackend.resample(*examples.to_resample(MARCHING)),
    ),
    "overflow": (
        "adam.cu",
        "if (skipped) gradient = Floats{};",
        "",
        lambda: cuda.stages.optimize([AdamSlot(*examples.to_step(5), 1.0)], examples.ADAM, None),
    ),
    "fused field": (
        "mlp.cuh",
        "tile.inputs + IN,",
        "tile.inputs,",
        lambda: fused.check(CPU, 2, (16, 16), (32, 16), True),
    ),
    "bricks": ("occupancy.cu", "wanted(support, gaps)", "wanted(support, nullptr)", pick_bricks),
    "adam": (
        "adam.cu",
        "Floats{}.put(slot.gradient + first);",
        "",
        lambda: cuda.stages.optimize([AdamSlot(*examples.to_step(5), 1.0)], examples.ADAM, None),
    ),
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_wrong_kernel_is_refused_at_every_use_and_never_cached(tmp_path, edit_source, mistake):
    file, old, new, use = MISTAKES[mistake]
    edit_source(f"cuda/{file}", old, new)
    with on_the_host(tmp_path / "cache"):
        for _ in range(2):
            with pytest.raises(NerfError, match=r"disagrees with its twin.*--backend reference"):
                use()
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu", torch.bfloat16)])
def test_the_first_use_may_come_in_any_mode_and_draws_no_random_numbers(tmp_path, mode):
    state = torch.get_rng_state()
    with on_the_host(tmp_path), mode():
        encode(half=False)
        cuda.CudaBackend.resample(*examples.to_resample(MARCHING))
        assert LIBRARY.compiles == 2
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.gpu
def test_on_a_side_stream_of_the_last_card_a_kernel_waits_for_its_input():
    device = torch.device("cuda", torch.cuda.device_count() - 1)
    layout = examples.layout(3, 4)
    points, table = examples.points_and_table(layout)
    expected = reference.encode(points, table, layout)
    points, table = examples.moved((points, table), device)
    cuda.CudaBackend.encode(points, table, layout)
    torch.cuda.synchronize(device)
    with torch.cuda.stream(torch.cuda.Stream(device)):
        late = torch.zeros_like(table)
        torch.cuda._sleep(100_000_000)
        found = cuda.CudaBackend.encode(points, late.copy_(table), layout).cpu()
    torch.testing.assert_close(found, expected)
