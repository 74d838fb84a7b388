"""What each mechanism gains: turn it off on the gate's captures, and compare the mean over seeds with the default's.

    python scripts/ablation.py [SHARED] [--only NAME ...] [--seeds 3]

It prints the figures of docs/method.md, each with its gain in brackets, and takes about 50 minutes on two cores.
"""

import argparse
import math
from pathlib import Path
from statistics import fmean
from typing import Any

from quality import Figures, each_measured, gain


def no_doubt(*_: object, **__: object) -> int:
    return 1


FOG = "room", "orbit", "sky", "few-views", "off-path", "phone"
OBJECTIVE, SUPPORT, TRUST = "nerfcli.training.objective", "nerfcli.scene.support", "nerfcli.sampling.trust"
# The settings that turn each off, and the rows of the gate on which it acts.
MECHANISMS: dict[str, tuple[dict[str, Any], tuple[str, ...]]] = {
    "distortion": ({"train.distortion_weight": 0}, FOG),
    "free_space": ({"train.points_weight": 0}, FOG),
    "surface": ({"train.surface_weight": 0}, FOG),
    "clearance": ({"train.clearance_weight": 0}, FOG),
    "flatness": ({"train.flatness_weight": 0}, FOG),
    "near-damping": ({"train.near_damping": 0}, FOG),
    "few-witnesses": ({f"{SUPPORT}._drop_doubtful": None}, FOG),
    "next-to-cameras": ({f"{SUPPORT}._clear_near": None}, FOG),
    "more-decay": ({"train.table_decay": 3.5}, ("few-views", "sky")),
    "sky": ({f"{OBJECTIVE}.SKY_WEIGHT": 0.0}, ("sky", "backdrop")),
    "silhouette": ({f"{OBJECTIVE}.SILHOUETTE_WEIGHT": 0.0}, ("thin-parts", "object", "backdrop")),
    "error-sampling": ({"train.error_sampling": False}, ("object", "room")),
    "trust": ({"train.robust": False}, ("passers-by",)),
    "shared-doubt": ({f"{TRUST}.avg_pool2d": no_doubt}, ("passers-by",)),
    "frame-trust": ({f"{TRUST}.MIN_ERROR_RATIO": math.inf}, ("bad-frames",)),
    "room-damping": ({"train.near_damping": 0.9}, ("room",)),
}
# With and without the mechanism. In the gate's few steps, any decay is as fast as the schedule allows.
ALIKE = {"more-decay": {"max_steps": 3200, "train.batch_samples": 8192}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shared", type=Path, nargs="?", default=Path("../shared"), help="holds data/ and captures/")
    parser.add_argument("--only", nargs="+", choices=list(MECHANISMS), default=list(MECHANISMS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--captures", type=Path, metavar="FOLDER", help="keep the spoiled copies of captures here")
    options = parser.parse_args()
    chosen = [(name, row, ALIKE.get(name, {})) for name in options.only for row in MECHANISMS[name][1]]
    trials = list({f"{row}{alike}": ("default", row, alike, {}) for _, row, alike in chosen}.values())
    trials += [(name, row, alike, MECHANISMS[name][0]) for name, row, alike in chosen]
    jobs = [(row, alike | off | {"seed": seed}) for _, row, alike, off in trials for seed in range(options.seeds)]
    results, default = iter(each_measured(options.shared.resolve(), jobs, options.captures)), dict[str, Figures]()
    for name, row, alike, _ in trials:
        runs = [next(results) for _ in range(options.seeds)]
        means = {figure: fmean(run[figure] for run in runs) for figure in runs[0]}
        with_it = default.setdefault(f"{row}{alike}", means)
        gains = (f"{figure} {it:.2f} ({gain(figure, with_it[figure], it):+.2f})" for figure, it in means.items())
        print(f"{name:<17}{row:<12}", ", ".join(gains), flush=True)


if __name__ == "__main__":
    main()
