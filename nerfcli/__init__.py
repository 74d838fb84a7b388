"""Photographs to a neural radiance field. Names load on first use, so that `nerfcli --help` needs no torch."""

import os

import lazy_loader

# By default a thread of torch's pool waits for the others by spinning for milliseconds. On a busy machine that keeps
# the core from the very thread that it waits for. GNU's and LLVM's OpenMP read these as torch is imported.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "4000")
    os.environ.setdefault("KMP_BLOCKTIME", "1")

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)  # __init__.pyi lists them
