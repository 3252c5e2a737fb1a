"""The layout of nnU-Net and of the Medical Segmentation Decathlon: dataset.json, imagesTr and labelsTr."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from organloc.core.errors import InputError
from organloc.core.formats import is_volume_file
from organloc.core.structures import canonical_name
from organloc.training.datasets.listing import (
    Entry,
    Listing,
    Mask,
    Split,
    labels_from,
    organs_in,
    path_in,
    read_json,
)

LESION = re.compile(r"(^|_)(tumou?r|cancer|lesion|cyst|mass)(s|es)?($|_)")
VESSEL = re.compile("vessel|vein|arter|aorta|cava")
ENDING = r"\.\w+(\.gz)?$"
AMOS_MR = re.compile(r"amos_0(5\d\d|600)")  # its dataset.json says CT, and lists these too
HELD_OUT_FOLDERS = ("Va", "Ts")


class _Pair(NamedTuple):
    id: str
    image: Path
    label: Path
    is_held_out: bool


def read_nnunet(path: Path, content: dict[str, Any]) -> Listing:
    folder, stated = path.parent, content.get("file_ending")
    ending = re.compile(f"{re.escape(str(stated))}$|{ENDING}" if stated else ENDING, re.IGNORECASE)
    try:
        values, channel = _label_values(content["labels"]), _ct_channel(content, path)
        pairs = list(_listed(folder, content, channel, ending)) or list(_found(folder, channel, ending))
        first_fold = _first_fold(folder)
    except (AttributeError, IndexError, KeyError, TypeError) as error:
        raise InputError(f"{path} is not laid out as nnU-Net's or the Decathlon's is: {error!r}.") from None
    if first_fold and first_fold.isdisjoint(pair.id for pair in pairs):
        raise InputError(f"splits_final.json holds out {min(first_fold)}, and none such is a case of {path}.")
    has_split = bool(first_fold) or any(pair.is_held_out for pair in pairs)
    entries = []
    for name, image, label, is_held_out in pairs:
        split: Split = "validation" if is_held_out or name in first_fold else "train"
        labels = labels_from({organ: [Mask(label, value) for value in own] for organ, own in values.items()})
        entries.append(Entry(name, image, labels, split=split if has_split else None))
    mr = tuple(entry.id for entry in entries if AMOS_MR.fullmatch(entry.id))
    return Listing(organs_in(entries), [entry for entry in entries if entry.id not in mr], not_ct=mr)


def _label_values(labels: dict[str, Any]) -> dict[str, list[int]]:
    """nnU-Net 2 maps names to values, or to lists of them. The Decathlon maps values to names."""
    by_value = all(key.isdecimal() for key in labels)
    values: dict[str, list[int]] = {}
    for key, value in labels.items():
        name, own = (value, key) if by_value else (key, value)
        numbers = [int(n) for n in np.ravel(own) if str(n).isdecimal() and int(n)]
        if canonical_name(name) == "ignore":
            raise InputError("Sparse labels, with an 'ignore' value, do not give an organ's whole box.")
        if numbers:
            values.setdefault(canonical_name(name), []).extend(numbers)
    # A tumour labelled beside a single organ is part of it. One beside a vessel is not.
    organs = [name for name in values if not LESION.search(name)]
    if len(organs) == 1 and not VESSEL.search(organs[0]):
        values[organs[0]] = sorted({number for own in values.values() for number in own})
    return values


def _ct_channel(content: dict[str, Any], path: Path) -> str:
    channels = content.get("channel_names") or content.get("modality") or {"0": "CT"}
    ct = [number for number, name in channels.items() if str(name).upper().startswith("CT")]
    if not ct and len(channels) > 1:
        raise InputError(f"{path} has no CT channel, only {', '.join(map(str, channels.values()))}.")
    return f"_{(ct or list(channels))[0].zfill(4)}"


def _listed(folder: Path, content: dict[str, Any], channel: str, ending: re.Pattern[str]) -> Iterator[_Pair]:
    """Those that dataset.json names."""
    for name, pair in (content.get("dataset") or {}).items():
        image, label = (
            path_in(folder, os.path.expandvars(each))
            for each in (pair["images"][int(channel[1:])], pair["label"])
        )
        yield _Pair(name, image, label, False)
    for part in ("training", "validation", "test"):
        for pair in content.get(part) or ():
            if isinstance(pair, dict) and pair.get("label"):
                image, label = (
                    _with_channel(path_in(folder, pair["image"]), channel, ending),
                    path_in(folder, pair["label"]),
                )
                yield _Pair(ending.sub("", label.name), image, label, part != "training")


def _found(folder: Path, channel: str, ending: re.Pattern[str]) -> Iterator[_Pair]:
    for part in ("Tr", *HELD_OUT_FOLDERS):
        for label in sorted((folder / f"labels{part}").glob("[!.]*")):
            if is_volume_file(label):
                image = _with_channel(folder / f"images{part}" / label.name, channel, ending)
                yield _Pair(ending.sub("", label.name), image, label, part != "Tr")


def _with_channel(image: Path, channel: str, ending: re.Pattern[str]) -> Path:
    """nnU-Net ends an image's name with its channel, and its first version lists it without."""
    return image if image.exists() else image.with_name(ending.sub(rf"{channel}\g<0>", image.name, count=1))


def _first_fold(folder: Path) -> set[str]:
    splits = folder / "splits_final.json"
    return set(read_json(splits)[0]["val"]) if splits.is_file() else set()
