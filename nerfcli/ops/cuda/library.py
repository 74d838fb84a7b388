"""The programs that this process has loaded. Only one that has agreed with its twin is kept, here or on disk."""

import threading
from collections.abc import Callable

import torch

from nerfcli.errors import NerfError, log
from nerfcli.ops.comparison import Agreement
from nerfcli.ops.cuda import cache, compiler
from nerfcli.ops.cuda.compiler import Program
from nerfcli.ops.cuda.launcher import Kernels
from nerfcli.ops.driver import Context

Comparison = Callable[[], list[Agreement]]


class Library:
    def __init__(self) -> None:
        self.compiles = 0
        self._loaded: dict[tuple[Program, torch.device], Kernels] = {}
        self._lock = threading.RLock()  # the comparison asks for the very kernels that it is checking

    def kernels(self, program: Program, device: torch.device, compare: Comparison) -> Kernels:
        """Call this before the forward pass and keep the result: from autograd's thread it could wait for ever."""
        with self._lock:
            if (program, device) not in self._loaded:
                self._load(program, device, compare)
            return self._loaded[program, device]

    def _load(self, program: Program, device: torch.device, compare: Comparison) -> None:
        target = compiler.target(device)
        assert target is not None, compiler.why_unavailable(device)
        path = cache.path_for(program, target)
        cached = cache.read(path)
        image = cached or self._compile(program, target)
        self._loaded[program, device] = Kernels(program, image, Context(device))
        if cached:
            return
        try:
            _require_agreement(compare())
        except BaseException:
            del self._loaded[program, device]
            raise
        cache.write(path, image)

    def _compile(self, program: Program, target: str) -> bytes:
        if not self.compiles:
            log.info("Compiling and checking the CUDA kernels for %s. This happens once.", target)
        self.compiles += 1
        return compiler.compile_program(program, target)


def _require_agreement(results: list[Agreement]) -> None:
    if wrong := [f"{it.name} is off by {it.error:.2g}" for it in results if not it.agrees]:
        raise NerfError(
            f"A CUDA kernel disagrees with its twin in plain torch: {'; '.join(wrong)}. "
            "Use --backend reference, and report this with the output of `nerfcli doctor`."
        )


LIBRARY = Library()
