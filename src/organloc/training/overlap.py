"""Whether a model was trained on the patients that it is measured on. A model file names none of them."""

import hashlib
from collections.abc import Iterable

import numpy as np

from organloc.models import StoredModel


def scan_digest(values: np.ndarray) -> str:
    """Stands for a scan in a model file. Only someone who holds the scan can work it out."""
    return hashlib.sha256(np.ascontiguousarray(values).data).hexdigest()[:12]


def familiar_patients(model: StoredModel, scans: Iterable[tuple[str, str]]) -> int:
    """How many patients of ``scans``, each a patient and a digest, the model trained on."""
    digests, ids = set(model.metadata.get("trained_on_scans", ())), model.metadata.get("trained_on", ())
    return len(
        {
            patient
            for patient, digest in scans
            # Models of release 0.1.0 hold short digests of the ids instead.
            if digest in digests or hashlib.sha256(patient.encode()).hexdigest()[:6] in ids
        }
    )
