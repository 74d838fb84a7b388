from typing import Any

from torch import nn


def drop_on_load(module: nn.Module, *names: str) -> None:
    """Let a state dict carry these entries of `module`, in any shape. They can be regenerated, so they are ignored."""
    module.register_load_state_dict_pre_hook(_Dropper(names))


class _Dropper:
    def __init__(self, names: tuple[str, ...]) -> None:
        self.names = names

    def __call__(self, module: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
        for name in self.names:
            state.pop(prefix + name, None)
