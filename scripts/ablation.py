"""What each mechanism gains: turn it off on the gate's captures, and compare the mean over seeds with the default's.

    python scripts/ablation.py [SHARED] [--only NAME ...] [--seeds 3]

It prints the table of docs/method.md, and takes about 40 minutes on two cores.
"""

import argparse
from pathlib import Path
from statistics import fmean
from typing import Any

from quality import Figures, each_measured, gain

FOG = "room", "orbit", "sky", "few-views", "off-path", "phone"
SPOILED = "passers-by", "bad-frames", "room"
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
    "more-decay": ({"train.table_decay": 3.5}, ("sky", "few-views")),
    "sky": ({f"{OBJECTIVE}.SKY_WEIGHT": 0.0}, ("sky", "backdrop")),
    "silhouette": ({f"{OBJECTIVE}.SILHOUETTE_WEIGHT": 0.0}, ("object", "backdrop")),
    "error-sampling": ({"train.error_sampling": False}, ("object", "room", "orbit", "passers-by")),
    "trust": ({"train.robust": False}, (*SPOILED, "off-path")),
    "shared-doubt": ({f"{TRUST}.SHARED_DOUBT": False}, SPOILED),
    "frame-trust": ({f"{TRUST}.FRAMES": False}, SPOILED),
    "room-samples": ({"render.shaded_samples": 8}, ("room",)),
    "room-weights": ({"train.distortion_weight": 0.008, "train.flatness_weight": 0.08}, ("room",)),
    "room-damping": ({"train.near_damping": 0.9}, ("room",)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shared", type=Path, nargs="?", default=Path("../shared"), help="holds data/ and captures/")
    parser.add_argument("--only", nargs="+", choices=list(MECHANISMS), default=list(MECHANISMS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--captures", type=Path, metavar="FOLDER", help="keep the spoiled copies of captures here")
    options = parser.parse_args()
    trials = [(name, row, MECHANISMS[name][0]) for name in options.only for row in MECHANISMS[name][1]]
    trials = [("default", row, {}) for row in dict.fromkeys(row for _, row, _ in trials)] + trials
    jobs = [(row, settings | {"seed": seed}) for _, row, settings in trials for seed in range(options.seeds)]
    results, default = iter(each_measured(options.shared.resolve(), jobs, options.captures)), dict[str, Figures]()
    for name, row, _ in trials:
        runs = [next(results) for _ in range(options.seeds)]
        means = {figure: fmean(run[figure] for run in runs) for figure in runs[0]}
        with_it = default.setdefault(row, means)
        gains = (f"{figure} {it:.2f} ({gain(figure, with_it[figure], it):+.2f})" for figure, it in means.items())
        print(f"{name:<17}{row:<12}", ", ".join(gains), flush=True)


if __name__ == "__main__":
    main()
