import contextlib
import io
import signal

import pytest
import torch

from nerfcli.data.synthetic import write_scene


def pytest_configure():
    # A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("gpu") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip(reason="needs an NVIDIA card"))


def run_cli(*arguments):
    from nerfcli.cli.main import main  # the GPU check runs without the command line's packages

    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main([str(argument) for argument in arguments])
    return status, out.getvalue(), err.getvalue()


@pytest.fixture(scope="session")
def cli():
    """Runs the command line in this process. Returns its exit status, standard output and standard error."""
    return run_cli


@pytest.fixture(scope="session")
def demo_capture(tmp_path_factory):
    folder = tmp_path_factory.mktemp("captures") / "demo"
    write_scene(folder, "demo", size=64, views=24, test_views=4)
    return folder


@pytest.fixture(scope="session")
def trained_run(tmp_path_factory, demo_capture):
    """A finished run of the demo scene. Tests share it, so copy it before changing it."""
    run = tmp_path_factory.mktemp("runs") / "demo"
    status, _, errors = run_cli("train", demo_capture, "--out", run, "--max-steps", 600, "--device", "cpu")
    assert status == 0, errors
    return run


@pytest.fixture(scope="session")
def tiny_config(tmp_path_factory):
    """A config file whose steps take milliseconds, for tests that do not look at the picture."""
    path = tmp_path_factory.mktemp("configs") / "tiny.yaml"
    path.write_text(
        "max_steps: 12\n"
        "field: {num_levels: 4, finest_resolution: 64, log2_hashmap_size: 12, density_width: 16, color_width: 16}\n"
        "render: {steps: 64, occupancy_resolution: 64}\n"
        "train: {batch_samples: 2048}\n"
    )
    return path


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory, demo_capture, tiny_config):
    """A finished run of `tiny_config`. Tests share it, so copy it before changing it."""
    run = tmp_path_factory.mktemp("runs") / "tiny"
    status, _, errors = run_cli("train", demo_capture, "--out", run, "--config", tiny_config, "--device", "cpu")
    assert status == 0, errors
    return run
