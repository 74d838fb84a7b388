"""Runs command lines where `--device cuda` works even with no card: `python -m tests.ops.cuda.pretend_card LINE...`.

A tensor "on the card" wraps one on the CPU. It refuses what a real one refuses: meeting a tensor or a generator of the
host, numpy, and products of integers. The kernels are those of host.py, behind the real cuda.bindings and
driver_stub.cpp. This changes torch for good, hence a process of its own. A real card is used if there is one.
"""

import ctypes
import sys
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
from cuda.bindings import driver
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

from nerfcli.cli.main import main
from tests.ops.cuda.host import HERE, STREAM, build_library, on_the_host

CARD, HOST = torch.device("cuda", 0), torch.device("cpu")
# What torch's C++ side takes the card for, since its autograd cannot run on a CUDA device that is not there.
DISGUISE = torch.device("cpu", 1)
COPIES = ("copy_", "_to_copy")
PRODUCTS = ("mm", "bmm", "mv", "dot", "addmm")
INDEXING = ("index", "index_put", "index_put_", "_index_put_impl_")


class OnCard(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    device, is_cuda, is_cpu = CARD, True, False

    @staticmethod
    def __new__(cls, held):
        placement = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        tensor = cls._make_wrapper_subclass(cls, held.shape, dtype=held.dtype, device=DISGUISE, **placement)
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        return run(op, args, kwargs or {})

    def data_ptr(self):
        return self.held.data_ptr()

    def new_tensor(self, data, dtype=None):
        return self.held.new_tensor(data, dtype=dtype).to(CARD)

    def tolist(self):
        return self.cpu().tolist()


def run(op, args, kwargs):
    name, leaves = op.overloadpacket.__name__, tree_leaves((args, kwargs))
    asked = kwargs.get("device")
    on_card = any(isinstance(leaf, OnCard) for leaf in leaves)
    if not on_card and asked not in (CARD, DISGUISE, torch.device("cuda")):
        return op(*args, **kwargs)
    if name in INDEXING and isinstance(args[0], OnCard):
        leaves = args[2:]
    if on_card and name not in COPIES and any(type(leaf) is not OnCard and getattr(leaf, "ndim", 0) for leaf in leaves):
        raise RuntimeError(f"{op} got tensors on both the card and the host.")
    if name in PRODUCTS and not args[0].is_floating_point():
        raise RuntimeError(f"{op} is not implemented for integers on a card.")
    if kwargs.get("generator") is not None:
        raise RuntimeError(f"{op} got a generator of the host.")
    plain_args, plain_kwargs = tree_map_only(OnCard, lambda tensor: tensor.held, (args, kwargs))
    if asked is not None:
        plain_kwargs["device"] = HOST
    result = op(*plain_args, **plain_kwargs)
    if asked == HOST or (name == "copy_" and not isinstance(args[0], OnCard)):
        return result
    return return_and_correct_aliasing(op, args, kwargs, tree_map_only(torch.Tensor, OnCard, result))


class Placing(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        return run(op, args, kwargs or {})


@contextmanager
def pretend_card():
    torch._C._set_only_lift_cpu_tensors(True)
    torch.__future__.set_overwrite_module_params_on_conversion(True)
    properties = SimpleNamespace(name="Pretend", major=8, minor=6, total_memory=1 << 33, multi_processor_count=48)
    answers = {
        "_lazy_init": None,
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "get_device_properties": properties,
        "get_device_name": properties.name,
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    autocast, is_enabled, dtype = torch.autocast, torch.is_autocast_enabled, torch.get_autocast_dtype
    torch.autocast = lambda _, *arguments, **options: autocast("cpu", *arguments, **options)
    torch.is_autocast_enabled, torch.get_autocast_dtype = lambda *_: is_enabled("cpu"), lambda _: dtype("cpu")
    stub = (HERE / "driver_stub.cpp").read_bytes()
    ctypes.CDLL(build_library(stub, "-Wl,-soname,libcuda.so.1", f"-DSTREAM={STREAM}"))
    with on_the_host(bindings=driver), Placing():
        yield


if __name__ == "__main__":
    with nullcontext() if torch.cuda.is_available() else pretend_card():
        for line in sys.argv[1:]:
            if status := main(line.split()):
                sys.exit(f"`{line}` ended with {status}")
