"""Imports point one way, and heavy libraries load only where they are needed."""

import ast
import subprocess
import sys
from pathlib import Path

import organloc

PACKAGE = Path(organloc.__file__).parent
LAYERS = [
    "cli",
    "monai",
    "torchio",
    "cohort",
    "training",
    "pipeline",
    "export",
    "ct",
    "scout",
    "reading",
    "dicom",
    "models",
    "core",
]
HEAVY = {"numba", "torch", "dask", "distributed", "SimpleITK", "highdicom", "pydicom", "nibabel", "scipy"}


def layer_of(name):
    return LAYERS.index(name if name in LAYERS else "core")


def imports():
    for file in PACKAGE.rglob("*.py"):
        if file.parent == PACKAGE and file.stem.startswith("__"):
            continue  # the public face, which names every layer
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                yield from ((file.relative_to(PACKAGE), f"{node.module}.{a.name}") for a in node.names)
            elif isinstance(node, ast.Import):
                yield from ((file.relative_to(PACKAGE), a.name) for a in node.names)


def modules_after(code):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    return set(output.stdout.split())


def test_imports_point_downward():
    upward = [
        f"{file}: {name}"
        for file, name in imports()
        if name.startswith("organloc.")
        and layer_of(name.split(".")[1]) < layer_of(file.parts[0].removesuffix(".py"))
    ]
    assert upward == []


def test_only_training_imports_torch():
    assert {file.parts[0] for file, name in imports() if name.split(".")[0] == "torch"} == {"training"}


def test_the_command_starts_without_numpy():
    assert "numpy" not in modules_after("import organloc.cli")


def test_the_default_locate_loads_no_heavy_library():
    code = "import organloc, organloc.reading.example as e; organloc.locate(e.example_volume())"
    assert not HEAVY & modules_after(code)


def test_onnxruntime_starts_without_its_telemetry(tmp_path, monkeypatch):
    """Its uploader announces itself with a device id in the home folder."""
    for name in ("ORT_DISABLE_TELEMETRY", "XDG_CACHE_HOME", "CI"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert "onnxruntime" in modules_after("import organloc.ct.model as m; m.load_model().method")
    assert list(tmp_path.iterdir()) == []
