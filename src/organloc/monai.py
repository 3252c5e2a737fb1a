"""A crop-to-organ transform for MONAI, which must be installed. ``Invertd`` undoes it."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Any

from monai.transforms import Crop, InvertibleTransform, MapTransform

from organloc.core.files import PathLike
from organloc.pipeline import crop


class CropToOrgand(MapTransform, InvertibleTransform):
    """Cuts ``keys`` to ``organs``, as found in the image at ``source_key``, by default the first key.

    The images must have their channels first, and the source must still be in HU. ``margin``, ``method`` and
    ``model`` are as for ``organloc.crop``. With no margin, the crop holds the organs as any label map among
    ``keys`` has them.
    """

    def __init__(
        self,
        keys: Hashable | Collection[Hashable],
        organs: str | Iterable[str],
        *,
        source_key: Hashable | None = None,
        margin: float | None = None,
        method: str | None = None,
        model: PathLike | None = None,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.organs = (organs,) if isinstance(organs, str) else tuple(organs)
        self.source_key = self.keys[0] if source_key is None else source_key
        self.options: dict[str, Any] = {"margin": margin, "method": method, "model": model}
        self.cropper = Crop()

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        items = dict(data)
        keys = list(self.key_iterator(items))
        others = [items[key] for key in keys if key != self.source_key and len(items[key]) == 1]
        block = crop(items[self.source_key], self.organs, companions=others, **self.options).slices
        return items | {key: self.cropper(items[key], block) for key in keys}

    def inverse(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        items = dict(data)
        return items | {key: self.cropper.inverse(items[key]) for key in self.key_iterator(items)}
