"""Find organs in CT volumes and scouts. Research software, not a medical device."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from organloc.core.errors import InputError as InputError

if TYPE_CHECKING:
    from organloc.cohort.dataset.building import dataset as dataset
    from organloc.cohort.dataset.uncropping import uncrop as uncrop
    from organloc.cohort.run import index as index
    from organloc.cohort.run import index_summary as index_summary
    from organloc.core.geometry import Box as Box
    from organloc.core.results import Result as Result
    from organloc.core.volume import Volume as Volume
    from organloc.ct.localizer import locate as locate
    from organloc.export import export_result as export_result
    from organloc.export.audits import export_audit as export_audit
    from organloc.pipeline import audit as audit
    from organloc.pipeline import crop as crop
    from organloc.reading import read_volume as read_volume
    from organloc.scout.localizer import locate_scout as locate_scout
    from organloc.scout.result import ScoutResult as ScoutResult
    from organloc.scout.simulation import simulate_scouts as simulate_scouts

__version__ = "0.2.0"

# Imported on first use, so that `organloc --help` and `import organloc` load no numerical library.
_HOMES = {
    "Box": "organloc.core.geometry",
    "Result": "organloc.core.results",
    "ScoutResult": "organloc.scout.result",
    "Volume": "organloc.core.volume",
    "crop": "organloc.pipeline",
    "dataset": "organloc.cohort.dataset.building",
    "uncrop": "organloc.cohort.dataset.uncropping",
    "export_audit": "organloc.export.audits",
    "export_result": "organloc.export",
    "index": "organloc.cohort.run",
    "index_summary": "organloc.cohort.run",
    "audit": "organloc.pipeline",
    "locate": "organloc.ct.localizer",
    "locate_scout": "organloc.scout.localizer",
    "read_volume": "organloc.reading",
    "simulate_scouts": "organloc.scout.simulation",
}
__all__ = ["InputError"]
__all__ += list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'organloc' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted(__all__)
