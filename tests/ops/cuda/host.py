"""The CUDA back end with the host in place of a card.

Only the two ends are replaced: the C++ compiler stands in for NVRTC, and `Driver` for cuda.bindings' driver. An image
is the path of a shared library. The ops, the launcher, the cache and the first-use comparison are the real ones.
"""

import ctypes
import hashlib
import os
import subprocess
import tempfile
import threading
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from nerfcli.ops import backends, cuda, driver
from nerfcli.ops.cuda import cache as disk_cache
from nerfcli.ops.cuda import compiler, launcher
from nerfcli.ops.cuda.library import LIBRARY

HERE = Path(__file__).parent
COMPILER = os.environ.get("CXX", "c++")
SANITIZED = "libasan" in os.environ.get("LD_PRELOAD", "")  # as under `make sanitize`
SANITIZERS = ["-g", "-w", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
FUSING = ["-ffp-contract=fast", "-fexpensive-optimizations", "-march=native"]  # so that it rounds as a card may
STREAM = 0x7F00_0000_1230


@cache
def _scratch():
    return tempfile.TemporaryDirectory(prefix="nerfcli-host-")


def build_library(source, *flags):
    path = Path(_scratch().name) / f"{hashlib.sha256(repr((source, flags)).encode()).hexdigest()}.so"
    if not path.exists():
        command = [COMPILER, "-std=c++17", "-O1", "-shared", "-fPIC", *flags, "-x", "c++", "-", "-o", path]
        subprocess.run(command, input=source, check=True, env=os.environ | {"LD_PRELOAD": ""})
    return path


def compile_for_the_host(program, target):
    entries = "".join(f"HOST_ENTRY({name})\n" for name in launcher.signatures(program))
    flags = ["-fno-strict-aliasing", "-include", str(HERE / "host.h")]
    flags += [f"-I{compiler.FOLDER / part}" for part in ("core", "cuda")]
    flags += SANITIZERS if SANITIZED else ["-Wall", "-Werror"]
    flags += FUSING if program.file in compiler.WITH_FMA else ["-ffp-contract=off"]
    flags += ["-O2"] * (program.file == "field.cu" and not SANITIZED)  # for its MLPs
    return os.fsencode(build_library(program.source + entries.encode(), *flags, *program.definitions))


class Driver:
    """Refuses what a real driver refuses, and keeps a record of the launches."""

    CUstream = int

    def __init__(self):
        self.launches = []
        self.threads = threading.local()

    def __getattr__(self, name):
        def call(*arguments):
            if name.startswith(("cuModule", "cuLaunch")) and self.contexts[-1:] != ["primary context"]:
                return (SimpleNamespace(name="CUDA_ERROR_INVALID_CONTEXT"),)
            return SimpleNamespace(name="CUDA_SUCCESS"), self.CALLS[name](self, *arguments)

        return call

    @property
    def contexts(self):
        return vars(self.threads).setdefault("contexts", [])

    def _launch(self, function, *arguments):
        *shape, _shared_bytes, stream, (values, types), _extra = arguments
        assert min(shape) > 0 and shape[1] < 1 << 16 and shape[3] <= 1024
        slots = [kind(value) if kind else value for kind, value in zip(types, values, strict=True)]
        function((ctypes.c_uint * 6)(*shape), (ctypes.c_void_p * len(slots))(*map(ctypes.addressof, slots)))
        self.launches.append(SimpleNamespace(kernel=function.__name__.removeprefix("launch_"), stream=stream))

    CALLS = {  # noqa: RUF012
        "cuInit": lambda self, flags: None,
        "cuDeviceGet": lambda self, number: number,
        "cuDevicePrimaryCtxRetain": lambda self, device: "primary context",
        "cuCtxPushCurrent": lambda self, context: self.contexts.append(context),
        "cuCtxPopCurrent": lambda self: self.contexts.pop(),
        "cuModuleLoadData": lambda self, image: ctypes.CDLL(os.fsdecode(image)),
        "cuModuleGetFunction": lambda self, module, name: module[f"launch_{name.decode()}"],
        "cuLaunchKernel": _launch,
    }


@contextmanager
def on_the_host(cache_folder=None, bindings=None):
    """Tensors on the CPU go to the CUDA back end, which starts with nothing loaded. Yields the driver."""
    bindings = bindings or Driver()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backends, "_native", cuda.CudaBackend)
        patch.setattr(compiler, "why_unavailable", lambda device: None)
        patch.setattr(compiler, "target", lambda device: "host")
        patch.setattr(compiler, "compile_program", compile_for_the_host)
        patch.setattr(disk_cache, "folder", lambda: cache_folder or Path(_scratch().name) / "cache")
        patch.setattr(driver, "_bindings", lambda: bindings)
        patch.setattr(torch.cuda, "current_stream", lambda device: SimpleNamespace(cuda_stream=STREAM))
        patch.setattr(LIBRARY, "_loaded", {})
        patch.setattr(LIBRARY, "compiles", 0)
        yield bindings
