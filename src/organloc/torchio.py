"""A crop-to-organ transform for TorchIO, which must be installed. ``apply_inverse_transform`` undoes it."""

from collections.abc import Iterable
from typing import Any

import torchio
from torchio.transforms.augmentation import RandomTransform

from organloc.core.files import PathLike
from organloc.pipeline import crop


# As a random transform, it leaves only its plain crop in the history, which TorchIO can invert.
class CropToOrgan(RandomTransform, torchio.SpatialTransform):
    """Cuts a subject to ``organs``, as found in the image ``source``, by default its first scalar one.

    That image must still be in HU. ``margin``, ``method`` and ``model`` are as for ``organloc.crop``, and
    ``options`` are those of any TorchIO transform. With no margin, the crop holds the organs as the subject's
    label maps have them.
    """

    def __init__(
        self,
        organs: str | Iterable[str],
        *,
        source: str | None = None,
        margin: float | None = None,
        method: str | None = None,
        model: PathLike | None = None,
        **options: bool | float | list[str],
    ) -> None:
        super().__init__(**options)  # type: ignore[arg-type]
        self.organs = (organs,) if isinstance(organs, str) else tuple(organs)
        self.source = source
        self.options: dict[str, Any] = {"margin": margin, "method": method, "model": model}

    def apply_transform(self, subject: torchio.Subject) -> torchio.Subject:
        image: Any = subject[self.source] if self.source else subject.get_images(intensity_only=True)[0]
        labels = [
            each
            for each in self.get_images(subject)
            if isinstance(each, torchio.LabelMap) and len(each.data) == 1
        ]
        block = crop(image, self.organs, companions=labels, **self.options).slices
        ends: Any = [
            n
            for part, length in zip(block, image.spatial_shape, strict=True)
            for n in (part.start, length - part.stop)
        ]
        return torchio.Crop(ends, include=self.include, exclude=self.exclude)(subject)
