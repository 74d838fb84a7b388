import signal

import pytest

import nerfcli


@pytest.fixture
def train(demo_capture, tiny_config, tmp_path):
    """Trains the tiny config from Python, into tmp_path/run unless told otherwise."""

    def train_tiny(changes=None, data=demo_capture, out=tmp_path / "run", **options):
        return nerfcli.train(data, nerfcli.read_config(tiny_config, changes), out=out, device="cpu", **options)

    return train_tiny


@pytest.fixture
def interrupt(train):
    """Presses Ctrl-C once training has reached `step`. It then stops after one more round."""

    def train_and_interrupt(step, changes=None, **options):
        def press_ctrl_c(pipeline, progress):
            if progress.step >= step:
                signal.raise_signal(signal.SIGINT)

        earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
        try:
            with pytest.raises(KeyboardInterrupt):
                train(changes, on_progress=press_ctrl_c, **options)
        finally:
            signal.signal(signal.SIGINT, earlier)

    return train_and_interrupt
