import re
import shutil
from pathlib import Path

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
    assert names["features"].shape == (100, 32)
