"""Compiled programs on disk. Resolution, crop and batch size are arguments of kernels, so they are in no key."""

import hashlib
from pathlib import Path

import torch

from nerfcli.errors import NerfError, log
from nerfcli.files import replacing
from nerfcli.ops.cuda import compiler
from nerfcli.ops.cuda.compiler import Program, headers

DIGEST_BYTES = hashlib.sha256().digest_size


def folder() -> Path:
    return Path(torch.hub.get_dir()) / "nerfcli"


def _path(name: str, target: str, *inputs: object) -> Path:
    key = hashlib.sha256(repr((*inputs, headers(), compiler.version())).encode()).hexdigest()[:32]
    return folder() / f"{name}-{target}-{key}.bin"


def path_for(program: Program, target: str) -> Path:
    return _path(Path(program.file).stem, target, program.source, compiler.options_for(program, target))


def path_of_trial(target: str) -> Path:
    """Where it is noted that all of today's kernels have passed their checks."""
    programs = [Program(path.name) for path in sorted(compiler.FOLDER.glob("cuda/*.cu"))]
    return _path("trial", target, [(it.source, compiler.options_for(it, target)) for it in programs])


def read(path: Path) -> bytes | None:
    """None unless the file is whole: the driver is given no length, so it would read past the end of a short image."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    digest, image = content[:DIGEST_BYTES], content[DIGEST_BYTES:]
    return image if hashlib.sha256(image).digest() == digest else None


def write(path: Path, image: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial:
            partial.write_bytes(hashlib.sha256(image).digest() + image)
    except (OSError, NerfError):
        log.warning("Cannot write %s, so that kernel will be compiled again next time.", path)
