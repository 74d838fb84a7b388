"""The child of isolation.py: a pickled Problem on standard input; progress and a Solution on standard output."""

import os
import pickle
import sys

import pycolmap

from nerfcli.poses.alignment import Alignment, Unalignable, align
from nerfcli.poses.isolation import Problem, Solution
from nerfcli.poses.progress import Tell
from nerfcli.poses.reconstruction import directions_of, reconstruct


def solve(problem: Problem, tell: Tell) -> Solution:
    model = reconstruct(problem, tell)
    if model is None:
        return Solution({})
    alignment: Alignment | str | None = None
    if problem.anchors:
        try:
            alignment = align(
                {image.name: image.projection_center() for image in model.images.values()}, problem.anchors
            )
            move = alignment.similarity
            model.transform(pycolmap.Sim3d(move.scale, pycolmap.Rotation3d(move.rotation), move.shift))
        except Unalignable as cause:
            alignment = str(cause)
    sparse = problem.folder / "sparse" / "0"
    sparse.mkdir(parents=True)
    model.write_binary(sparse)
    return Solution(directions_of(model), model.num_points3D(), model.compute_mean_reprojection_error(), alignment)


def main() -> None:
    # Whatever a library prints must stay out of the pickles.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    pycolmap.logging.logtostderr = True
    pycolmap.logging.minloglevel = int(pycolmap.logging.Level.ERROR)

    def send(event: object) -> None:
        pickle.dump(event, answers)
        answers.flush()

    send(solve(pickle.load(sys.stdin.buffer), send))


if __name__ == "__main__":
    main()
