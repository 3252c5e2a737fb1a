"""One model from a network model and another that was tuned from it."""

from dataclasses import replace

from organloc.ct.model import CtModel
from organloc.models import StoredModel


def joined_with(base: CtModel, tuned: CtModel) -> StoredModel:
    """``tuned`` takes over its structures. The rest keep their networks and margins, and so their results."""
    cascades: list[dict] = []
    arrays = {}
    for model in (base, tuned):
        for number, cascade in enumerate(model.stored.metadata["cascades"]):
            if own := [name for name in cascade["organs"] if model is tuned or name not in tuned.organs]:
                for key, array in model.stored.arrays.items():
                    if key.startswith(f"{number}."):
                        arrays[f"{len(cascades)}.{key.partition('.')[2]}"] = array
                cascades.append(cascade | {"organs": own})

    # The evidence means the same in both, and the base has seen far more of it. Only the margins are new.
    old, new = base.calibration, tuned.calibration
    to_old_units = max(new.margin_floor / old.margin_floor, 1)
    scale = new.margin_factor / old.margin_factor * to_old_units
    calibration = replace(
        old,
        margin_scales=old.margin_scales | {name: own * scale for name, own in new.margin_scales.items()},
        error_factors=old.error_factors | new.error_factors,
        measured=[name for name in old.measured if name not in tuned.organs] + new.measured,
        knows_bodies=old.knows_bodies and new.knows_bodies,
        patients=min(filter(None, (old.patients, new.patients))),
    )
    scans = {scan for model in (base, tuned) for scan in model.stored.metadata["trained_on_scans"]}
    metadata = {
        "organs": list(dict.fromkeys([*base.organs, *tuned.organs])),
        "default_organs": list(dict.fromkeys([*base.default_organs, *tuned.organs])),
        "cascades": cascades,
        "calibration": calibration.to_dict(),
        "trained_on_scans": sorted(scans),
    }
    return StoredModel("ct", "network", metadata, arrays)
