"""Time a series' boxes from an Orthanc on loopback. The peer is dicomweb-client, only retrieving that series.

python benchmarks/pacs.py
"""

from functools import partial

from dicomweb_client import DICOMwebClient
from pydicom import dcmread
from timing import WORK, command, scan, show, warm

import organloc

from support.servers import Orthanc, running_orthanc  # isort: skip (timing puts it on the path)


def measure(server: Orthanc, size: str) -> list[object]:
    folder = scan(size, "dicom")
    server.store(folder.iterdir())
    image = dcmread(next(folder.iterdir()))
    uids = image.StudyInstanceUID, image.SeriesInstanceUID
    address = "{}/studies/{}/series/{}".format(server.root, *uids)
    stored_syntax = (("application/dicom", "*"),)
    peer = warm(partial(DICOMwebClient(server.root).retrieve_series, *uids, media_types=stored_syntax), 3)
    ours, (new, memory) = warm(partial(organloc.locate, address), 3), command("locate", address, repeats=1)
    return [size, peer, ours, ours / peer, new, round(memory), round(command("locate", folder, repeats=1)[1])]


if __name__ == "__main__":
    with running_orthanc(WORK) as orthanc:
        header = ["series", "dicomweb-client", "library", "ratio", "command", "peak MB", "from a folder"]
        rows = [measure(orthanc, size) for size in ("small", "full")]
    show("A series over DICOMweb, in seconds; the target is a ratio of at most 1", header, rows)
