"""A dataset's images on the device that trains."""

import torch

from nerfcli.data.dataset import Dataset
from nerfcli.ops.pixel_structures import Images


class Resident:
    """On a CPU these are the dataset's own bytes. A card gets a copy, and then each image whose turn comes."""

    def __init__(self, dataset: Dataset, device: torch.device) -> None:
        self._dataset, stored = dataset, dataset.stored()
        self._table = stored.table
        table, color, ignored, depth = (None if it is None else it.to(device) for it in stored[:4])
        assert table is not None and color is not None
        self.images = Images(table, color, ignored, depth, stored.has_alpha)
        self._swaps = dataset.swaps

    def refresh(self) -> list[int]:
        """Catch up with the dataset. Returns the slots that hold another frame than before."""
        if self._swaps == self._dataset.swaps:
            return []
        stored, before = self._dataset.stored(), self._table
        self._swaps, self._table = self._dataset.swaps, stored.table
        if self.images.color.device != stored.color.device:
            for start, width, height, _ in stored.table[(stored.table != before).any(1)].tolist():
                for copy, layer in zip(self.images[1:4], stored[1:4], strict=True):
                    if copy is not None and layer is not None:
                        copy[start : start + width * height].copy_(layer[start : start + width * height])
        self.images = self.images._replace(table=stored.table.to(self.images.table), has_alpha=stored.has_alpha)
        return (stored.table[:, 3] != before[:, 3]).nonzero()[:, 0].tolist()
