import pytest
from support.scans import seen, small_ct

from organloc.core.volume import Volume


@pytest.fixture
def ct():
    return small_ct()


@pytest.fixture
def clean(ct):
    """The working image that every other form of ``ct`` has to give."""
    return seen(Volume.from_array(*ct, world="LPS"))
