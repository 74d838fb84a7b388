import importlib
import json
import sys

import pytest
import torch

import nerfcli
from nerfcli.checkpoint.header import read_header

MODULE = """
import torch
import nerfcli

class Empty(nerfcli.GridField):
    pass

class Red(nerfcli.GridField):
    def forward(self, points, directions):
        density, color = super().forward(points, directions)
        return density, color * color.new_tensor([1, 0, 0])

class Ball(torch.nn.Module):
    def __init__(self, radius=0.5):
        super().__init__()
        self.radius, self.tint = radius, torch.nn.Parameter(torch.rand(3))

    def forward(self, points, directions):
        return 80.0 * (points.norm(dim=-1) < self.radius), self.tint.sigmoid().expand(len(points), 3)

class Needy(Ball):
    def __init__(self, size):
        pass

def small_ball():
    return Ball(0.3)

instance = Ball()
"""


def faint(step):
    return 0.01 * step.rendered.opacity.mean()


@pytest.fixture(autouse=True)
def module_in_the_current_folder(tmp_path, monkeypatch):
    (tmp_path / "ideas.py").write_text(MODULE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path not in ("", ".")])
    yield
    sys.modules.pop("ideas", None)


@pytest.fixture
def train(cli, demo_capture, tiny_config):
    return lambda out, *more: cli("train", demo_capture, "--config", tiny_config, "--out", out, "--max-steps", 2, *more)


def test_every_command_that_reads_a_run_takes_the_field_and_none_imports_it_unasked(cli, train):
    status, out, errors = train("run", "--field", "ideas:Ball")
    assert status == 0 and "nerfcli view run --field ideas:Ball" in out, errors
    del sys.modules["ideas"]
    commands = [
        "eval run --views 1 --resolution 16",
        "compare run --views 1 --resolution 16",
        "export mesh run --out ball.ply --resolution 16",
        "export points run --out points.ply --resolution 16 --count 50",
        "export video run --out frames --frames 1 --resolution 16",
        "export cameras run --out cameras.json",
        "export model run --out ball.safetensors",
    ]
    for command in commands:
        status, _, errors = cli(*command.split())
        assert status == 2 and "ideas:Ball" in errors and "--field" in errors
    assert "ideas" not in sys.modules
    for command in [*commands, "eval ball.safetensors --views 1 --resolution 16"]:
        status, _, errors = cli(*command.split(), "--field", "ideas:Ball")
        assert status == 0 and "warning" not in errors, errors


def test_a_subclass_gets_the_runs_sizes_and_starts_from_the_plain_fields_weights(train):
    still = ("--train.learning-rate", 0, "--train.network-learning-rate", 0, "--field.num-levels", 3)
    assert train("plain", *still)[0] == train("own", *still, "--field", "ideas:Empty")[0] == 0
    own = nerfcli.load("own", field=sys.modules["ideas"].Empty)
    torch.testing.assert_close(own.field.state_dict(), nerfcli.load("plain").field.state_dict(), rtol=0, atol=0)


def test_a_subclass_that_python_built_with_no_config_opens_from_the_command_line(cli, demo_capture, tiny_config):
    sys.path.append(".")
    field = importlib.import_module("ideas").Red()
    trained = nerfcli.train(demo_capture, nerfcli.read_config(tiny_config, {"max_steps": 1}), out="run", field=field)
    printed = json.loads(cli("eval", "run", "--field", "ideas:Red", "--views", 1, "--crop", 24, 24, 8, 8, "--json")[1])
    assert printed["field"] == "ideas:Red"
    assert printed["psnr"] == pytest.approx(nerfcli.evaluate(trained, views=1, crop=(24, 24, 8, 8))["psnr"], abs=0.2)


def test_a_function_in_a_file_elsewhere_makes_the_field(cli, train, tmp_path):
    (tmp_path / "my ideas").mkdir()
    (tmp_path / "ideas.py").rename("my ideas/ideas.py")
    named = ("--field", "my ideas/ideas.py:small_ball")
    assert train("run", *named)[0] == train("run", *named, "--resume", "--max-steps", 3)[0] == 0
    assert cli("compare", "run", *named, "--views", 1, "--resolution", 8)[0] == 0


def test_another_class_is_refused_for_resuming_and_warned_of_for_scoring(cli, train):
    assert train("run", "--field", "ideas:Red")[0] == 0
    status, _, errors = train("run", "--field", "ideas:Empty", "--resume", "--max-steps", 4)
    assert status == 2 and "ideas:Red" in errors and "ideas:Empty" in errors
    assert "trained with ideas:Red" in cli("eval", "run", "--field", "ideas:Empty", "--crop", 0, 0, 1, 1)[2]
    assert "does not fit" in cli("eval", "run", "--field", "ideas:Ball")[2]


def test_compare_gives_each_run_its_own_class(cli, train):
    for run in (["plain"], ["red", "--field", "ideas:Red"], ["same", "--field", "ideas:Empty"]):
        assert train(*run)[0] == 0
    few = ("--views", 1, "--crop", 24, 24, 16, 16, "--json")
    out = cli("compare", "plain", "red", "same", "--field", "ideas:Empty", "--field", "ideas:Red", *few)[1]
    runs = json.loads(out)["runs"]
    assert [run["settings"] for run in runs] == [{"field": None}, {"field": "ideas:Red"}, {"field": "ideas:Empty"}]
    assert runs[1]["psnr"] == json.loads(cli("eval", "red", "--field", "ideas:Red", *few)[1])["psnr"] != runs[2]["psnr"]


def test_a_run_records_its_losses_and_resumes_only_with_them(cli, train, demo_capture, tiny_config, tmp_path):
    name = "faint\nseed: 5"
    options = {"out": "run", "resume": True}
    nerfcli.train(demo_capture, nerfcli.read_config(tiny_config, {"max_steps": 2}), losses={name: faint}, **options)
    assert train("plain")[0] == cli("export", "model", "run", "--out", "model.safetensors")[0] == 0
    assert nerfcli.load("run").loss_names == nerfcli.load("model.safetensors").loss_names == (name,)
    assert "faint" in (tmp_path / "run/config.yaml").read_text()
    assert nerfcli.read_config("run/config.yaml") == nerfcli.read_config("plain/config.yaml")
    runs = json.loads(cli("compare", "plain", "model.safetensors", "--crop", 0, 0, 1, 1, "--json")[1])["runs"]
    assert [run["settings"] for run in runs] == [{"losses": []}, {"losses": [name]}]

    assert train("run", "--resume")[0] == 0  # it is finished
    status, _, errors = train("run", "--resume", "--max-steps", 4)
    assert status == 2 and "other losses" in errors and "faint" in errors
    with pytest.raises(nerfcli.UserError, match="other losses"):
        nerfcli.train(demo_capture, losses={"other": faint}, **options)
    nerfcli.train(demo_capture, {"max_steps": 4}, losses={name: faint}, **options)
    assert read_header("run").numbers["step"] == 4


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("ideas", "must be MODULE:CLASS"),
        ("ideas.Ball", "must be MODULE:CLASS"),
        (".ideas:Ball", "must be MODULE:CLASS"),
        ("idaes:Ball", "no module idaes"),
        ("gone.py:Ball", "no file gone.py"),
        ("ideas:Bal", "Empty, Red, Ball"),
        ("ideas:instance", "not an instance"),
        ("ideas:Needy", "'size'"),
        ("collections:OrderedDict", "torch.nn.Module"),
        ("torch.nn:ReLU", "forward(points, directions)"),
        ("torch.nn:Module", "forward(points, directions)"),
        ("lacking:Ball", "'no_such_package', at line 2 of"),
        ("mistyped:Ball", "SyntaxError"),
    ],
)
def test_a_field_that_cannot_be_had_is_refused_with_the_cause(cli, tiny_run, tmp_path, name, words):
    (tmp_path / "lacking.py").write_text("\nimport no_such_package")
    (tmp_path / "mistyped.py").write_text("class Ball")
    status, _, errors = cli("eval", tiny_run, "--field", name)
    assert status == 2 and words in errors
