import numpy as np

from organloc.core.structures import group
from organloc.reading.example import example_labels, example_volume

ORGANS = group("default")


def centre_of(organ):
    indices = np.argwhere(example_labels() == 1 + ORGANS.index(organ))
    return example_volume().grid.index_to_world(indices.mean(axis=0))


def test_the_example_says_that_it_is_synthetic():
    assert example_volume().source["synthetic"] is True


def test_the_example_holds_every_organ_whole():
    labels = example_labels()
    assert set(np.unique(labels)) == set(range(len(ORGANS) + 1))
    assert np.count_nonzero(labels[1:-1, 1:-1, 1:-1]) == np.count_nonzero(labels)


def test_the_example_is_in_hu():
    hu, labels = example_volume().voxels, example_labels()
    assert hu[0, 0, 0] == -1000
    assert -900 < np.median(hu[labels == 1 + ORGANS.index("lung_left")]) < -600
    assert 40 < np.median(hu[labels == 1 + ORGANS.index("liver")]) < 130


def test_the_example_is_not_mirrored():
    assert centre_of("liver")[0] < centre_of("spleen")[0]
    assert centre_of("heart")[1] < centre_of("kidney_left")[1]
    assert centre_of("urinary_bladder")[2] < centre_of("heart")[2]
