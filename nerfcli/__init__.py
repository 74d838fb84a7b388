"""Photographs to a neural radiance field. Names load on first use, so that `nerfcli --help` needs no torch."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)  # __init__.pyi lists them
