"""The manual's examples run, and its links and commands exist."""

import doctest
import re
import shlex
import shutil
from importlib import import_module
from pathlib import Path

import nibabel
import pytest
import typer

import organloc
from organloc.cli import app
from organloc.core.geometry import LPS_TO_RAS
from organloc.export.dicom_scouts import write_scouts
from organloc.reading.example import example_labels, example_volume

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def python_blocks(page):
    return re.findall(r"(?<!<!-- not run -->\n)^```python\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


@pytest.fixture(scope="module")
def example_files(tmp_path_factory):
    folder, volume = tmp_path_factory.mktemp("examples"), example_volume()
    for name, voxels in (("ct", volume.voxels), ("labels", example_labels())):
        nibabel.save(nibabel.Nifti1Image(voxels, LPS_TO_RAS @ volume.grid.affine), folder / f"{name}.nii.gz")
    write_scouts(organloc.simulate_scouts(volume).views, folder / "scouts")
    shutil.copytree(folder / "scouts", folder / "archive/scouts")
    shutil.copy(folder / "ct.nii.gz", folder / "archive")
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if python_blocks(page)], ids=lambda page: page.name)
def test_python_examples_run(page, example_files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(example_files, tmp_path / "work"))
    namespace = {"__name__": "example"}
    for block in python_blocks(page):
        exec(compile(block, page.name, "exec"), namespace)
    assert namespace.keys() > {"__name__", "__builtins__"}


@each_page
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@each_page
def test_commands_and_their_options_exist(page):
    for line in re.findall(r"^organloc ((?:[a-z]+ ).*)$", "".join(shell_blocks(page)), re.M):
        command, words = typer.main.get_command(app), shlex.split(line.rstrip("\\"), comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        known = {name for parameter in command.params for name in parameter.opts + parameter.secondary_opts}
        assert {word for word in words if re.match(r"--?[a-z]", word)} <= known | {"--help"}, line


def shell_blocks(page):
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)
    return [text for language, text in blocks if language in ("", "sh", "bash")]


def test_docstring_examples_hold():
    package = Path(organloc.__file__).parent
    files = [file for file in package.rglob("*.py") if ">>> " in file.read_text("utf-8")]
    names = [".".join(file.relative_to(package.parent).with_suffix("").parts) for file in files]
    results = [doctest.testmod(import_module(name)) for name in names]
    assert sum(result.attempted for result in results) > 0
    assert not any(result.failed for result in results)
