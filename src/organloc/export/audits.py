"""Writing one audit to a folder."""

from pathlib import Path

from PIL import Image

from organloc.core.errors import InputError
from organloc.core.files import PathLike, write_together
from organloc.core.protocols import ProtocolSource
from organloc.ct.audit import Audit
from organloc.dicom.series import find_series, scout_sets, series_of
from organloc.export.audit_picture import LONGEST_SIDE, draw_audit, draw_plan
from organloc.export.documents import save_picture, write_json


def export_audit(
    audit: Audit, folder: PathLike, *, protocols: ProtocolSource = None, overwrite: bool = False
) -> list[Path]:
    """Write ``audit`` into ``folder``, as audit.json and audit.png, and return them.

    The picture also shows the scout, if the audited folder or study holds one; ``protocols`` are for its
    plan. ``overwrite`` also allows files to be replaced that organloc did not write, or that were edited.
    """
    writers = {
        Path(folder, "audit.json"): lambda path: write_json(audit.to_dict(), path),
        Path(folder, "audit.png"): lambda path: save_picture(
            draw_audit(audit, _on_scout(audit, protocols)), path
        ),
    }
    result = audit.result
    return write_together(writers, inputs=result.source.files, overwrite=overwrite, scan=result.fingerprint)


def _on_scout(audit: Audit, protocols: ProtocolSource) -> Image.Image | None:
    series, path = series_of(audit.result.source), audit.result.source.path
    if series is None or not isinstance(path, str) or not audit.protocol:
        return None
    keywords = ("StudyInstanceUID", "FrameOfReferenceUID")
    try:
        images = [image for each in find_series(path) if each.kind == "scouts" for image in each.images]
        own = [
            image
            for image in images
            if all(image.tags.text(key) == series.tags.text(key) for key in keywords)
        ]
        if not own:
            return None
        from organloc.export.scout_picture import plain_radiograph
        from organloc.scout.localizer import locate_scout

        scouts = locate_scout(scout_sets(own)[0], protocols=protocols)
    except InputError:  # the audit stands without it
        return None
    plan = scouts.plans.get(audit.protocol)
    boxes = {name: box for name in audit.organs if (box := audit.result[name].box)}
    planned = (plan.z_min, plan.z_max) if plan else None
    return draw_plan(*plain_radiograph(scouts, LONGEST_SIDE), planned, audit.scanned, boxes)
