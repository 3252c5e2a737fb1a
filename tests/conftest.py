import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real scans (ct/, dicom/, scouts/) that ORGANLOC_DATA names."""
    if not os.environ.get("ORGANLOC_DATA"):
        pytest.skip("ORGANLOC_DATA is not set")
    return Path(os.environ["ORGANLOC_DATA"]).resolve()
