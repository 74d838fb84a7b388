"""The stages' memory is bounded by their tuning, whatever the number of rays."""

from dataclasses import replace

import torch

from nerfcli.ops import examples
from nerfcli.ops.staged import CPU_THREAD, Backend
from tests.ops.example_fields import EVERYTHING_ON, example_field, example_rays, twin_of, values_and_gradients


class Cramped(Backend):
    tuning = replace(CPU_THREAD, samples_in_a_part=200, steps_at_once=96 * 150)

    def march(self, rays, *rest):
        assert len(rays) <= 150
        return super().march(rays, *rest)


def traced(backend):
    """Values and gradients, the counts of samples, and the bytes that are kept for the backward pass."""
    field, kept = twin_of(example_field(), False), []
    rays, bricks, jitter = examples.with_each_tensor(example_rays(field, EVERYTHING_ON), torch.clone)
    inputs = [*field.parameters(), rays.origins.requires_grad_(), rays.directions.requires_grad_()]
    with torch.autograd.graph.saved_tensors_hooks(lambda it: kept.append(it.nbytes) or it, lambda it: it):
        rendered = backend(torch.device("cpu")).trace(field, None, rays, bricks, EVERYTHING_ON, jitter)
    return values_and_gradients(rendered, inputs), rendered[-2:], sum(kept)


def test_many_rays_go_in_portions_that_keep_little_and_change_nothing():
    (whole, counts, kept), (in_portions, own_counts, own_kept) = traced(Backend), traced(Cramped)
    assert len(whole[0]) > 2 * 150 and own_counts == counts and own_kept < kept / 5
    for found, expected in zip(in_portions, whole, strict=True):
        assert (found - expected).norm() <= 1e-5 * expected.norm()
