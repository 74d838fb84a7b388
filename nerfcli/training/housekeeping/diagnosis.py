"""What went wrong in a finished run: the frames that it could not fit, and whether it holds between them."""

from dataclasses import replace

import numpy as np
import torch

from nerfcli.data.capture import Capture
from nerfcli.data.dataset import Dataset
from nerfcli.errors import UserError, log
from nerfcli.inspection.glances import LINES, Glance, glance, lines, neighbours_of
from nerfcli.inspection.misfit import Misfit, measure
from nerfcli.inspection.suspects import MIN_FRAMES, Findings, find_suspects
from nerfcli.pipeline import Pipeline
from nerfcli.scene.layout import evenly

# The work is bounded by that of training: a ray for this many of its samples, and a frame for this many of its steps.
SAMPLES_FOR_A_RAY, STEPS_FOR_A_FRAME = 200, 4
MIN_RAYS, MAX_RAYS = 100, 1000  # of one frame
RAYS, FRAMES = 60_000, 400  # these many are enough, and that many are always allowed
HELD_OUT_PIXELS = 20_000_000  # on disk, to decode
HELD_OUT_SCORED = 8

# A frame is judged against the better of those taken next to it.
NEIGHBOURS = 8
ERROR_OVER_USUAL = 3.5
LOST_OVER_USUAL, LOST_DETAIL = 3, (0.3, 0.55)
PATCH = 0.008  # as if a fifth of the picture were wrong by 0.2; the photographer's own soft shadow is less
STOPS = 1.1

GAP, POOR = 5.0, 23.0  # dB: held-out views are far below if they are lower by the first, and under the second
FEW_FRAMES = 60


def diagnose(pipeline: Pipeline, capture: Capture, dataset: Dataset, steps: int) -> Findings:
    """Judge the images that `dataset` has in memory, and a few held-out ones. The pipeline is left as it was."""
    slots = evenly(len(dataset.indices), max(FRAMES, steps // STEPS_FOR_A_FRAME))
    held_out = _held_out_images(pipeline, capture)
    glances = _glances(dataset, slots) | (_glances(held_out, torch.arange(len(held_out.indices))) if held_out else {})
    findings = find_suspects(capture, glances)

    affordable = steps * (pipeline.config.train.batch_samples or 0) // SAMPLES_FOR_A_RAY
    rays = min(MAX_RAYS, max(RAYS // len(slots), 2 * MIN_RAYS), affordable // len(slots))
    if rays < MIN_RAYS:  # so young a field fits no frame yet
        return findings
    was_training = pipeline.training
    misfits = measure(pipeline.eval(), dataset, slots, rays)
    unseen = {}
    if held_out:
        unseen = measure(pipeline, held_out, evenly(len(held_out.indices), HELD_OUT_SCORED), min(4 * rays, MAX_RAYS))
    pipeline.train(was_training)
    if len(misfits) >= MIN_FRAMES:
        _add_unfitted(findings, capture, misfits)
    if misfits and unseen:
        seen_psnr, unseen_psnr = (float(np.median([each.psnr for each in part.values()])) for part in (misfits, unseen))
        findings.held_out_psnr = unseen_psnr
        if unseen_psnr < min(seen_psnr - GAP, POOR):
            findings.warnings.append(
                f"Held-out views score about {unseen_psnr:.0f} dB, far below the {seen_psnr:.0f} dB of the training "
                f"views, so expect fog and blur between the cameras. {_remedy(findings, capture)}"
            )
    return findings


def _held_out_images(pipeline: Pipeline, capture: Capture) -> Dataset | None:
    frames = torch.tensor([index for index, split in enumerate(capture.splits) if split != "train"])
    if not len(frames):
        return None
    most = max(1, HELD_OUT_PIXELS // int(capture.cameras.sizes[frames].prod(1).max()))
    data = replace(pipeline.config.data, memory_gb=None)
    try:
        return Dataset(capture, frames[evenly(len(frames), most)], data, pipeline.config.downscale or 1)
    except UserError as error:  # the run itself is finished, and saved
        log.warning("The held-out views were not scored. %s", error)
        return None


def _glances(dataset: Dataset, slots: torch.Tensor) -> dict[int, Glance]:
    glances = {}
    for slot in slots:
        ignored = None
        if dataset.has_ignored:
            x, y = (torch.from_numpy(lines(side)) for side in dataset.sizes[slot].tolist())
            used = dataset.read(slot, x, y.view(LINES, 1)).used
            ignored = None if used is None else ~used.numpy()
        glances[int(dataset.indices[slot])] = glance(dataset.image(int(slot)).numpy(), ignored)
    return glances


def _add_unfitted(findings: Findings, capture: Capture, misfits: dict[int, Misfit]) -> None:
    """A wrong pose misplaces all of a picture's detail. Something that moved hides only a patch of it."""
    names = np.array(capture.names, object)[list(misfits)]
    neighbours = neighbours_of(capture.cameras.poses[list(misfits)], NEIGHBOURS)
    error, lost, patch, stops = np.array([[m.error, m.lost_detail, m.patch, m.stops] for m in misfits.values()]).T
    usual_error, usual_lost = (np.quantile(values[neighbours], 0.25, axis=1) for values in (error, lost))
    unexplained = np.array([name not in findings.suspects for name in names], bool)
    unfitted = unexplained & (error > ERROR_OVER_USUAL * usual_error)
    patchy = patch > np.maximum(PATCH, error / 2)
    most_lost = np.where(patchy, LOST_DETAIL[1], (LOST_OVER_USUAL * usual_lost).clip(*LOST_DETAIL))
    misplaced = unfitted & (lost > most_lost)
    exposed = unexplained & ~misplaced & (np.abs(stops - np.median(stops[neighbours], 1)) > STOPS)
    findings.add("pose", names[misplaced])
    findings.add("exposure", names[exposed])
    findings.add("moving", names[unfitted & ~misplaced & ~exposed & patchy])


def _remedy(findings: Findings, capture: Capture) -> str:
    trained = len(capture.indices("train"))
    if findings.warnings or sum("pose" in reasons for reasons in findings.suspects.values()) > trained / 20:
        return "Wrong poses are the likely cause: find them again, or leave out the frames that are named here."
    if trained < FEW_FRAMES:
        return f"{trained} training photographs are probably too few: take more, between these and from other heights."
    return (
        "They probably look from where no training photograph does, or have rough poses: add photographs from "
        "there, or find the poses again. `nerfcli eval` names the worst view."
    )
