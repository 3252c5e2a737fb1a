"""Boxes and scout landmarks as 3D Slicer markups (.mrk.json)."""

from typing import Any

import numpy as np

from organloc import __version__
from organloc.core.geometry import Box
from organloc.core.results import OrganResults
from organloc.core.structures import structure

# Slicer tells the format by this name; nothing fetches it.
SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/"
    "Modules/Loadable/Markups/Resources/Schema/markups-schema-v1.0.3.json#"
)
LANDMARK_COLOUR: tuple[int, ...] = (255, 255, 0)
FLAT_MM = 1.0  # the depth of a box along an axis that no scout shows


def slicer_markups(result: OrganResults) -> dict[str, Any]:
    """An ROI for each organ that is present, and for a scout result a point list for each view.

    A coordinate that the scouts do not show is 0.
    """
    markups = [_roi(name, organ.box) for name, organ in result.items() if organ.box is not None]
    for view, landmarks in result.to_dict().get("landmarks", {}).items():
        if landmarks:
            markups.append(_points(view, landmarks))
    return {"@schema": SCHEMA, "markups": markups}


def _roi(name: str, box: Box) -> dict[str, Any]:
    centre = np.nan_to_num(box.centre).round(3).tolist()
    return {
        **_markup("ROI", name, structure(name).rgb, propertiesLabelVisibility=True),
        "roiType": "Box",
        "center": centre,
        "orientation": np.eye(3).ravel().tolist(),
        "size": np.nan_to_num(box.size, nan=FLAT_MM).round(3).tolist(),
        "controlPoints": [
            {
                "id": "1",
                "label": name,
                "description": f"organloc {__version__}",
                "position": centre,
                "positionStatus": "defined",
            }
        ],
    }


def _points(view: str, landmarks: list[dict[str, Any]]) -> dict[str, Any]:
    return {
        **_markup("Fiducial", f"{view} landmarks", LANDMARK_COLOUR, pointLabelsVisibility=True),
        "controlPoints": [
            {
                "id": str(landmark["number"]),
                "label": landmark["name"],
                "description": "inferred" if landmark["inferred"] else "detected",
                "position": [0.0 if mm is None else mm for mm in landmark["mm"]],
                "positionStatus": "defined",
            }
            for landmark in landmarks
        ],
    }


def _markup(kind: str, name: str, colour: tuple[int, ...], **display: Any) -> dict[str, Any]:
    rgb = [round(channel / 255, 4) for channel in colour]
    return {
        "type": kind,
        "name": name,
        "coordinateSystem": "LPS",
        "coordinateUnits": "mm",
        "locked": True,
        "display": {"color": rgb, "selectedColor": rgb, "handlesInteractive": False, **display},
    }
