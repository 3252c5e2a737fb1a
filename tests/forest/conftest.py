import pytest
from support.toy_ct import QUICK, dataset_of, toy_scan


@pytest.fixture(name="toy_scan", scope="session")
def toy_scan_fixture():
    return toy_scan


@pytest.fixture(name="dataset_of", scope="session")
def dataset_of_fixture():
    return dataset_of


@pytest.fixture(scope="session")
def quick():
    return QUICK
