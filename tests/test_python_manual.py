import re
import shutil
from dataclasses import fields
from pathlib import Path

from nerfcli.checkpoint.header import read_header
from nerfcli.training.batches import StepPixels

MANUAL = Path(__file__).parents[1] / "docs/python.md"


def test_the_examples_of_the_python_manual_run_one_after_another(demo_capture, tmp_path, monkeypatch):
    shutil.copytree(demo_capture, tmp_path / "data/demo")
    monkeypatch.chdir(tmp_path)
    examples = re.findall(r"```python\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL)
    names = {}
    exec(re.sub(r'"max_steps": \d+', '"max_steps": 3', "\n".join(examples)), names)
    assert names["picture"].color.shape == (48, 64, 3)
    assert type(names["pipeline"].field).__name__ == "MyField"
    assert names["field"].encoder.embeddings.grad.any()
    own = {run.name: read_header(run) for run in Path("runs").iterdir()}
    assert own["absolute"].losses == ("color", "silhouette")
    parts = [part for run in ("middle", "near", "linear") for part in own[run].own_parts]
    assert parts == ["pixel_sampler", "ray_sampler", "renderer"]
    assert names["features"].shape == (100, 32)


def test_the_manual_lists_all_of_a_steps_pixels():
    table = MANUAL.read_text(encoding="utf-8").partition("| In `step.pixels`")[2].partition("\n\n")[0]
    assert re.findall(r"^\| `(\w+)`", table, re.MULTILINE) == [part.name for part in fields(StepPixels)]
