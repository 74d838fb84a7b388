"""A quick comparison of each op with its twin, for `nerfcli doctor` and for freshly compiled kernels.

The op runs on the given device and its twin on the CPU, both on the small seeded inputs of examples.py.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nerfcli.ops import examples, reference
from nerfcli.ops.examples import moved
from nerfcli.ops.staged import Backend
from nerfcli.ops.structures import AdamSlot, Marching, Scaling

Op = Callable[..., Any]
Outputs = Callable[[Op, torch.device], Sequence[Tensor]]

TOLERANCE = 2e-4
HALF_TOLERANCE = 1e-2
PLAIN = Backend(torch.device("cpu"))


class Agreement(NamedTuple):
    name: str
    error: float  # the largest difference in any output or gradient, as a share of the twin's largest value there
    tolerance: float = TOLERANCE

    @property
    def agrees(self) -> bool:
        return self.error <= self.tolerance


def _difference(found: Tensor, expected: Tensor) -> float:
    found = found.detach().cpu()
    if not expected.is_floating_point() or found.shape != expected.shape:
        return 0.0 if torch.equal(found, expected) else math.inf
    error = (found - expected.detach()).abs().max() / expected.detach().abs().max()
    return float(error.nan_to_num(math.inf, math.inf))


@contextmanager
def plain_torch(device: torch.device) -> Iterator[None]:
    """A kernel's first use can come in any of torch's modes."""
    no_autocast = torch.autocast(device.type, enabled=False), torch.autocast("cpu", enabled=False)
    with torch.inference_mode(False), torch.enable_grad(), torch.device("cpu"), no_autocast[0], no_autocast[1]:
        yield


def with_gradients(outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> list[Tensor]:
    """The outputs, and then the gradients of a seeded sum of them."""
    weights = [examples.uniform(*it.shape, low=-1, seed=seed).to(it) for seed, it in enumerate(outputs)]
    return [*outputs, *torch.autograd.grad(outputs, inputs, weights)]


def _marched(op: Op, device: torch.device) -> list[Tensor]:
    bounded, contracted = (examples.to_march(Marching(1 / 32, it, 1e-2, 0), ended=it) for it in (False, True))
    return [*op(*moved(bounded, device)), *op(*moved(contracted, device))]


def _resampled(op: Op, device: torch.device) -> list[Tensor]:
    results = (op(*moved(examples.to_resample(Marching(1 / 32, False, 1e-2, shaded)), device)) for shaded in (0, 8))
    return [values for survivors, boost in results for values in (*survivors, boost.log1p())]


def _wanted(op: Op, device: torch.device) -> list[Tensor]:
    (_, support), gaps = moved(examples.to_occupy(17), device), examples.bricks(16).gaps.to(device)
    return [op(support, 17, None), op(support, 16, gaps)]


OUTPUTS: dict[str, Outputs] = {
    "march": _marched,
    "resample": _resampled,
    "wanted_bricks": _wanted,
    "occupy": lambda op, device: op(*moved(examples.to_occupy(17), device)),
}


def compare(name: str, op: Op, device: torch.device, outputs: Outputs | None = None) -> Agreement:
    outputs = outputs or OUTPUTS[name]
    with plain_torch(device):
        pairs = zip(outputs(op, device), outputs(getattr(PLAIN, name), PLAIN.device), strict=True)
        return Agreement(name, max(_difference(*pair) for pair in pairs))


def encode(op: Op, device: torch.device, input_dim: int, level_dim: int, half: bool) -> Agreement:
    def outputs(either: Op, device: torch.device) -> list[Tensor]:
        found = []
        for plain in (True, False):
            layout = examples.layout(
                input_dim, level_dim, gridtype="hash" if plain else "tiled", align_corners=not plain, smooth=not plain
            )
            inputs = [it.to(device).requires_grad_() for it in examples.points_and_table(layout)]
            with torch.autocast(device.type, torch.float16, enabled=half and either is op):
                features = either(*inputs, layout)
            found += with_gradients([features], inputs)
        return found

    name, tolerance = (
        f"encode ({input_dim}D, {level_dim} x fp{16 if half else 32})",
        HALF_TOLERANCE if half else TOLERANCE,
    )
    return Agreement(name, compare("encode", op, device, outputs).error, tolerance)


def optimize(op: Op, device: torch.device) -> Agreement:
    """Steps of two parameters: plain, with a loss scale and with an overflow, each with and without shrinking."""

    def outputs(either: Op, place: torch.device) -> list[Tensor]:
        scale, found = torch.full((), 4.0, device=place), []
        scaled = Scaling(scale, 4.0, 1.0, 64.0)
        for (last, scaling), shrink in product(((1, None), (1, scaled), (math.inf, scaled)), (0.0, 0.25)):
            table, other = moved(examples.to_step_in_quads(302, 4), place), moved(examples.to_step(10), place)
            other[1][-1], half = last, table[0].half()
            either(
                [AdamSlot._make((*table, 1.0, half, False, 0.5)), AdamSlot._make((*other, 0.3, None, True, 0.0))],
                examples.ADAM._replace(shrink=shrink),
                scaling,
            )
            found += [it for values, grad, _, square in (table, other) for it in (values, grad != 0, square)]
            found += [other[2], scale.clone(), half == table[0].half()]
        return found

    return compare("optimize", op, device, outputs)


def everything(backend: Backend, device: torch.device, level_dim: int) -> list[Agreement]:
    """Each stage that is more than its own twin, with the encoder in three dimensions."""

    def differs(name: str) -> bool:
        return device.type != "cpu" or getattr(backend, name) is not getattr(reference, name)

    halves = sorted({False, backend.tuning.half}) if differs("encode") else []
    encoders = [encode(backend.encode, device, 3, level_dim, half) for half in halves]
    stages = [compare(name, getattr(backend, name), device) for name in OUTPUTS if differs(name)]
    return encoders + stages + ([optimize(backend.optimize, device)] if backend.fuses else [])
