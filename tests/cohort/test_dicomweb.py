"""A PACS as a source, against a real Orthanc."""

import json
import shutil
import ssl
import subprocess

import numpy as np
import pytest
from pydicom import dcmread
from support import servers, studies
from support.archives import PATIENT, tiny_scan, write_series

import organloc
from organloc.core.errors import InputError, LoginError
from organloc.dicom.web import client

pytestmark = pytest.mark.skipif(not servers.HAS_ORTHANC, reason="Orthanc or its DICOMweb plugin is missing")
SECRET = "s3cret-t0ken"


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archive")
    studies.write_study(folder / "liver", studies.thick(studies.abdomen()), SeriesDescription="Müller liver")
    for day in ("20260131", "20260201", "20260228"):
        write_series(folder / day, **studies.study(StudyDate=day))
    write_series(folder / "mr", **studies.study(Modality="MR"))
    return folder


@pytest.fixture(scope="module")
def orthanc(archive, tmp_path_factory):
    with servers.running_orthanc(tmp_path_factory.mktemp("orthanc")) as server:
        server.store(archive.rglob("*.dcm"))
        yield server


@pytest.fixture
def proxy(orthanc, monkeypatch):
    monkeypatch.setattr(client, "WAITS", (0, 0))
    with servers.proxy(orthanc.address) as server:
        yield server


def address_of(server, folder, *, series=True):
    image = dcmread(next(folder.iterdir()))
    return f"{server.root}/studies/{image.StudyInstanceUID}" + f"/series/{image.SeriesInstanceUID}" * series


def test_a_series_or_a_study_gives_what_its_folder_does(orthanc, archive):
    local = organloc.locate(archive / "liver" / "ct").to_dict()["organs"]
    for series in (True, False):
        assert (
            organloc.locate(address_of(orthanc, archive / "liver" / "ct", series=series)).to_dict()["organs"]
            == local
        )
    plans = organloc.locate_scout(address_of(orthanc, archive / "liver" / "ct", series=False)).to_dict()[
        "plans"
    ]
    assert plans == organloc.locate_scout(archive / "liver" / "scouts").to_dict()["plans"]


def test_the_commands_take_an_address(orthanc, archive, run, tmp_path):
    address = address_of(orthanc, archive / "liver" / "ct")
    status, output, _ = run("audit", address, "--protocol", "upper_abdomen", "--json")
    assert (
        status == 0
        and json.loads(output)["ssde"]
        == organloc.audit(archive / "liver" / "ct", "upper_abdomen").to_dict()["ssde"]
    )
    assert run("crop", address, "--organ", "liver", "-o", "liver.nii.gz")[0] == 0
    expected = organloc.crop(archive / "liver" / "ct", "liver").volume.voxels
    np.testing.assert_array_equal(organloc.read_volume(tmp_path / "liver.nii.gz").voxels, expected)
    assert run("dataset", address, "--organ", "liver", "-o", "set")[0] == 0
    assert len(list((tmp_path / "set" / "imagesTs").iterdir())) == 1


def test_an_index_keeps_no_patient_and_no_login_and_reads_nothing_twice(proxy, run, tmp_path, monkeypatch):
    monkeypatch.setenv("ORGANLOC_DICOMWEB_TOKEN", SECRET)
    words = ("index", proxy.root, "-o", "pacs.csv", "--report", "pacs.html", "--protocol", "auto")
    status, _, errors = run(*words)
    assert status == 0 and "5 rows: 4 CT, 1 scout" in errors
    assert {request.headers["Authorization"] for request in proxy.requests} == {f"Bearer {SECRET}"}
    assert not any(path.startswith("POST") for path in proxy.paths)
    kept = b"".join(path.read_bytes() for path in tmp_path.glob("pacs.*"))
    assert not any(text.encode() in kept for text in (SECRET, PATIENT["PatientID"], "Müller"))
    proxy.paths.clear()
    assert "Read 0" in run(*words)[2] and not any("/instances/" in path for path in proxy.paths)


@pytest.mark.usefixtures("asked")
def test_a_search_is_narrowed_and_paged_past_a_cap(proxy, archive):
    def capped(request):
        if "limit=" in request.path:
            request.path = request.path.replace("limit=500", "limit=1")

    proxy.fault = capped
    assert organloc.index(proxy.root, since="2026-02", until="2026-02").num_rows == 2
    study = address_of(proxy, archive / "20260131", series=False).rpartition("/")[2]
    assert organloc.index(proxy.root, studies=[study])["study_uid"].to_pylist() == [study]


@pytest.mark.usefixtures("asked")
def test_a_series_that_has_grown_is_read_again(tmp_path):
    files = write_series(tmp_path / "series")
    with servers.running_orthanc(tmp_path) as server:
        for count in (10, 14):
            server.store(files[:count])
            assert organloc.index(server.root, tmp_path / "index.csv")["size_k"].to_pylist() == [count]


def test_only_the_slices_that_are_needed_are_fetched(tmp_path):
    voxels, grid = tiny_scan(120)
    voxels += np.random.default_rng(0).integers(0, 20, voxels.shape, np.int16)
    thin = voxels, type(grid)(voxels.shape, np.diag([3, 3, 0.5, 1]))
    with servers.running_orthanc(tmp_path) as server, servers.proxy(server.address) as counting:
        server.store(write_series(tmp_path / "thin", thin))
        organloc.locate(address_of(counting, tmp_path / "thin"))
    assert 20 <= sum("/instances/" in path for path in counting.paths) <= 60


def test_a_push_is_stored_once(archive, run, tmp_path):
    with servers.running_orthanc(tmp_path) as server:
        server.store((archive / "liver" / "ct").iterdir())
        for _ in range(2):
            status, _, errors = run("locate", address_of(server, archive / "liver" / "ct"), "--push")
            assert status == 0, errors
        assert (
            run("index", server.root, "-o", "index.csv", "--export", "rtstruct", "--export", "seg", "--push")[
                0
            ]
            == 0
        )
        modalities = sorted(series["MainDicomTags"]["Modality"] for series in server.get("/series?expand"))
        assert modalities == ["CT", "RTSTRUCT", "SEG"] and len(server.get("/studies")) == 1


def test_a_store_that_partly_fails_is_an_error(proxy, archive, run):
    failed = json.dumps({"00081198": {"vr": "SQ", "Value": [{"00081197": {"vr": "US", "Value": [272]}}]}})
    proxy.fault = lambda request: request.command == "POST" and (202, {}, failed.encode())
    status, _, errors = run("locate", address_of(proxy, archive / "liver" / "ct"), "--push")
    assert status != 0 and "did not store" in errors


FAULTS = {
    "busy": lambda request: (429, {"Retry-After": "0"}, b""),
    "broken": lambda request: (503, {}, b""),
    "empty": lambda request: (204, {}, b""),
    "partial": lambda request: (206, *request.passed_on()[1:]),
    "dropped": lambda request: (200, {"Content-Length": 9999}, b"--"),
}


@pytest.mark.usefixtures("asked")
@pytest.mark.parametrize("kind", FAULTS)
def test_a_fault_is_retried_and_never_gives_a_short_scan(proxy, archive, tmp_path, kind):
    address, spoiled = (
        address_of(proxy, archive / "20260131"),
        dcmread(archive / "20260131" / "013.dcm").SOPInstanceUID,
    )
    proxy.fault = lambda request: spoiled in request.path and FAULTS[kind](request)
    (row,) = organloc.index(address, tmp_path / "index.csv").to_pylist()
    assert "3 attempts" in row["error"] and row["size_k"] is None

    proxy.paths.clear()
    proxy.fault = lambda request: (
        spoiled in request.path
        and sum(spoiled in path for path in proxy.paths) == 1
        and FAULTS[kind](request)
    )
    (row,) = organloc.index(address, tmp_path / "index.csv").to_pylist()
    assert (row["error"], row["size_k"]) == (None, 14)


def test_metadata_that_lacks_images_is_an_error(proxy, archive):
    def shortened(request):
        return request.path.endswith("/metadata") and (
            200,
            {},
            json.dumps(json.loads(request.passed_on()[2])[:-3]).encode(),
        )

    proxy.fault = shortened
    with pytest.raises(InputError, match="incomplete"):
        organloc.locate(address_of(proxy, archive / "20260131"))


def test_a_refused_login_stops_the_run_at_once(proxy, run, monkeypatch):
    monkeypatch.setenv("ORGANLOC_DICOMWEB_USER", "me")
    monkeypatch.setenv("ORGANLOC_DICOMWEB_PASSWORD", SECRET)
    for refused in ("", "/metadata"):
        proxy.paths.clear()
        proxy.fault = lambda request, refused=refused: refused in request.path and (401, {}, SECRET.encode())
        status, _, errors = run("index", proxy.root, "-o", "index.csv", "--workers", "1")
        assert status == 1 and "refused the login" in errors and SECRET not in errors
        assert sum(refused in path for path in proxy.paths) <= 2


def test_a_redirect_to_another_server_is_not_followed(proxy, orthanc):
    with servers.proxy(orthanc.address) as other:
        proxy.fault = lambda request: (307, {"Location": f"{other.root}/studies"}, b"")
        with pytest.raises(LoginError, match="another host"):
            organloc.index(proxy.root)
    assert not other.paths


def test_a_login_in_the_address_is_refused_unprinted(proxy, run):
    status, _, errors = run("index", proxy.root.replace("//", f"//me:{SECRET}@"), "-o", "index.csv")
    assert status == 1 and SECRET not in errors and not proxy.paths


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not on PATH")
def test_a_certificate_is_verified_against_the_sites_authority(orthanc, archive, tmp_path, monkeypatch):
    words = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out ca.pem"
    words += " -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(words.split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "ca.pem", tmp_path / "key.pem")
    with servers.proxy(orthanc.address, tls) as server:
        address = address_of(server, archive / "20260131")
        with pytest.raises(LoginError, match="certificate"):
            organloc.locate(address)
        monkeypatch.setenv("ORGANLOC_DICOMWEB_CA", str(tmp_path / "ca.pem"))
        assert organloc.locate(address).grid.shape[2] == 14
