import re
import subprocess
import sys

import pytest

from nerfcli.cli.main import COMMANDS
from nerfcli.cli.train import parse
from nerfcli.config.changes import flag_of, flattened, key_kinds
from nerfcli.config.files import read_config

# A valid value for each key that is not a number, or whose range leaves out 1.
SPELLED = {
    "data.alpha": ("ignore", "ignore"),
    "scene.kind": ("room", "room"),
    "field.base_resolution": ("32", 32),
    "field.finest_resolution": ("32", 32),
    "field.log2_hashmap_size": ("12", 12),
    "field.gridtype": ("hash", "hash"),
    "field.density_width": ("32", 32),
    "field.color_width": ("32", 32),
    "render.steps": ("32", 32),
    "render.occupancy_resolution": ("64", 64),
    "render.stop_transmittance": ("1e-1", 0.1),
    "train.batch_samples": ("512", 512),
}
BY_KIND = {int: ("1", 1), float: ("1", 1.0), str: ("x", "x"), bool: ("true", True), tuple: ("1 -2 3", (1, -2, 3))}
BY_KIND[list] = "b 010", ("010", "b")


def flags(line):
    return parse(["capture", *line.split()]).flags


def test_every_key_has_a_flag_that_sets_it():
    for key, kind in key_kinds().items():
        text, value = SPELLED.get(key, BY_KIND[kind])
        assert flattened(read_config(None, flags(f"{flag_of(key)} {text}")))[key] == value


def test_the_help_describes_every_key(cli):
    status, out, _ = cli("train", "--help")
    entries = [" ".join(entry.replace("│", " ").split()) for entry in re.split(r"\n\W+?(?=--\w)", out)]
    assert status == 0
    for key in key_kinds():
        (entry,) = [entry for entry in entries if re.match(re.escape(flag_of(key)) + "[ ,]", entry)]
        assert re.search(r"[A-Z].* [a-z]+.*\. \(default", entry), entry


def test_help_imports_no_torch():
    script = (
        "import sys; from nerfcli.cli.main import main\n"
        "statuses = [main([*command.split(), '--help']) for command in sys.argv[1:]]\n"
        "print(set(statuses), {'torch', 'numpy'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", script, "", "export", *COMMANDS], capture_output=True, text=True)
    assert done.stdout.splitlines()[-1] == "{0} set()", done.stderr


@pytest.mark.parametrize(
    ("line", "meant"),
    [
        ("--max_steps=1e3", {"max_steps": 1000}),
        ("--seed 1 --seed 0", {"seed": 0}),
        ("--scene.up 0,-1,0 --scene.center=-1 -2 -3", {"scene.up": (0, -1, 0), "scene.center": (-1, -2, -3)}),
        ("--scene.up auto --data.images None", {"scene.up": None, "data.images": None}),
        ("--train.appearance --train.refine-poses False", {"train.appearance": True, "train.refine_poses": False}),
        ("--train.no-error-sampling", {"train.error_sampling": False}),
    ],
)
def test_flags_are_read_as_people_type_them(line, meant):
    assert flags(line) == meant


def test_flags_may_come_before_the_capture():
    options = parse(["--scene.up", "0", "0", "1", "--train.appearance", "lego", "--resume"])
    assert (str(options.capture), options.resume, len(options.flags)) == ("lego", True, 2)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--max-step 3", "Did you mean --max-steps?"),
        ("--learning-rate 1", "Did you mean --train.learning-rate?"),
        ("--resum", "Did you mean --resume?"),
        ("--max-steps", "--max-steps needs a value"),
        ("--max-steps -5", "--max-steps: max_steps is -5"),
        ("--max-seconds nan", "finite"),
        ("--downscale 0", "nearest valid value is 1"),
        ("--scene.up 0 1 --seed 1", "3 numbers"),
        ("--backend nativ", "'native'"),
        ("--config missing.yaml", "missing.yaml is neither a file nor a preset"),
    ],
)
def test_a_wrong_flag_is_refused_with_the_nearest_right_one(cli, line, words):
    status, out, err = cli("train", "capture", *line.split())
    assert (status, out) == (2, "")
    assert words in err
