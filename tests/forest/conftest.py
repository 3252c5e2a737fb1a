from dataclasses import replace

import pytest
from support.toy_ct import dataset_of, toy_scan

from organloc.ct.forest.settings import Settings


@pytest.fixture(name="toy_scan", scope="session")
def toy_scan_fixture():
    return toy_scan


@pytest.fixture(name="dataset_of", scope="session")
def dataset_of_fixture():
    return dataset_of


@pytest.fixture(scope="session")
def quick():
    """Settings that train on toy scans in under a second."""
    default = Settings()
    small = {"samples": 12_000, "trees": 3, "patches": 128, "tries": 64, "voters": 600}
    return replace(
        default,
        views=20,
        global_step=replace(default.global_step, **small),
        local_step=replace(default.local_step, **small),
    )
