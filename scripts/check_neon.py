"""For check_neon.sh: save the CPU kernels' results on one processor, and compare another's with them."""

import argparse
import platform
import sys
from pathlib import Path

import torch
from torch import Tensor

from nerfcli.ops import cpu, examples
from nerfcli.ops.comparison import TOLERANCE, with_gradients
from tests.ops.test_fused import OUTPUTS, SHAPES, field_of, render


def results() -> dict[str, list[Tensor]]:
    found = {}
    for level_dim in (1, 2, 4, 8):
        layout = examples.layout(3, level_dim)
        inputs = [tensor.requires_grad_() for tensor in examples.points_and_table(layout)]
        found[f"encode and its gradients, {level_dim} a level"] = with_gradients(
            [cpu.stages.encode(*inputs, layout)], inputs
        )
    for shape in SHAPES:
        composite, inputs = render(field_of(shape), "native")
        outputs = [getattr(composite, name) for name in OUTPUTS]
        sum(output.square().sum() for output in outputs).backward()
        found[f"trace, {shape} field"] = outputs
        found[f"trace backward, {shape} field"] = [tensor.grad for tensor in inputs]
    values, gradient, mean, square = examples.to_step(301, 3)
    cpu.stages.adam_step(values, gradient, mean, square, examples.ADAM)
    found["adam_step"] = [values, mean, square]
    return {name: [tensor.detach() for tensor in tensors] for name, tensors in found.items()}


def agrees(saved: dict[str, list[Tensor]]) -> bool:
    errors = []
    for name, tensors in results().items():
        pairs = zip(tensors, saved[name], strict=True)
        errors.append(torch.stack([(ours - theirs).norm() / theirs.norm() for ours, theirs in pairs]).max())
        print(f"{name:<40}differs by {errors[-1]:.1e}, of {TOLERANCE:.0e} allowed")
    return all(error <= TOLERANCE for error in errors)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=("save", "compare"))
    parser.add_argument("file", type=Path)
    arguments = parser.parse_args()
    print(f"{platform.machine()}, torch {torch.__version__}")
    # Every processor has a baseline module, which computes in float32.
    with cpu.modules.using("baseline"):
        if arguments.action == "save":
            torch.save(results(), arguments.file)
        else:
            sys.exit(not agrees(torch.load(arguments.file)))
