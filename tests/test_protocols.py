import pytest

from organloc.core.errors import InputError
from organloc.core.protocols import find_protocol, load_protocols
from organloc.core.structures import group

ORGANS = group("default")


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        path = tmp_path / "my protocols.toml"
        path.write_bytes(text.encode(encoding))
        return path

    return save


def test_a_file_adds_protocols_and_replaces_those_of_the_same_name(saved):
    protocols = load_protocols(saved('[Chest]\norgans = ["lungs"]\nmargins = 4\n[renal]\norgans = "kidneys"'))
    assert list(protocols) == [*load_protocols(), "renal"]
    assert (protocols["chest"].wall_margins == 4).all()
    assert not load_protocols()["chest"].wall_margins.any()


@pytest.mark.parametrize("name", ["upper_abdomen", "Upper Abdomen", "upper-abdomen"])
def test_names_are_matched_however_they_are_spelled(name):
    assert find_protocol(name).name == "upper_abdomen"


@pytest.mark.parametrize(
    "text",
    [
        '[renal]\norgans = ["kidney_left", "kidney_right"]\nmargins = { superior = 15, inferior = 2.5 }',
        '\ufeff[renal]\r\nOrgans = ["Left Kidney", "R kidney"]\r\nMargin = { Top = 15, Bottom = 2.5 }\r\n',
        '["Renal"]\norgans = "kidneys"\n[Renal.margins]\ncranial = "1.5 cm"\ncaudal = "2.5mm"',
        'format = "1"\n[renal]\norgans =\xa0"kidneys"\nmargins = {top = "15", bottom = "2.5"}',
        '[renal]\norgan = "left kidney, right kidney"\nmargins.superior = 15\nmargins.inferior = 2.5',
    ],
)
def test_one_protocol_typed_in_many_ways(saved, text):
    protocol = find_protocol("renal", saved(text))
    assert protocol.organs_among(ORGANS) == ("kidney_left", "kidney_right")
    assert protocol.wall_margins.tolist() == [[0, 0, 2.5], [0, 0, 15]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "holds no protocols"),
        ("format = 2\n[a]\norgans = 'liver'", "format 2"),
        ("organs = 'liver'", "name in single brackets"),
        ("[a]\nmargins = 5", "names no organs"),
        ("[a]\norgans = [1]", "must be names"),
        ("[a]\norgans = “liver”", "straight quotes"),
        ("[a]\norgans = 'liver'\nmargins = 7,5", "decimals a point"),
        ("[a]\norgans = 'liver'\nmargins = -5", "not -5"),
        ("[a]\norgans = 'liver'\nmargins = nan", "not nan"),
        ("[a]\norgans = 'liver'\nmargins = true", "not True"),
        ("[a]\norgans = 'liver'\nmargnis = 5", "Did you mean margins"),
        ("[a]\norgans = 'liver'\nmargins = {top = 1, superior = 2}", "given twice"),
        ("[a]\norgans = 'liver'\n[A]\norgans = 'heart'", "same name"),
    ],
)
def test_a_faulty_file_is_refused_with_the_cause(saved, text, cause):
    with pytest.raises(InputError, match=cause):
        load_protocols(saved(text))


def test_a_file_that_is_missing_or_not_utf8_is_refused(saved, tmp_path):
    with pytest.raises(InputError, match="Cannot read"):
        load_protocols(tmp_path / "none.toml")
    with pytest.raises(InputError, match="UTF-8"):
        load_protocols(saved("[a]\norgans = 'liver'", "utf-16"))
