"""Servers on loopback: a real Orthanc, and a proxy in front of it that adds faults."""

import json
import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import urllib3

ORTHANC = shutil.which("Orthanc") or shutil.which("Orthanc", path="/usr/sbin")
PLUGIN = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")
HAS_ORTHANC = bool(ORTHANC) and PLUGIN.exists()


class Orthanc:
    def __init__(self, address):
        self.address, self.root = address, f"{address}/dicom-web"

    def get(self, path):
        return urllib3.request("GET", self.address + path, retries=False).json()

    def store(self, paths):
        for path in paths:
            assert urllib3.request("POST", f"{self.address}/instances", body=path.read_bytes()).status == 200


@contextmanager
def running_orthanc(folder, **settings):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    settings = {
        "HttpPort": port,
        "RemoteAccessAllowed": False,
        "DicomServerEnabled": False,
        "AuthenticationEnabled": False,
        "SyncStorageArea": False,
        "StorageDirectory": str(folder),
        "IndexDirectory": str(folder),
        "Plugins": [str(PLUGIN)],
        **settings,
    }
    (folder / "orthanc.json").write_text(json.dumps(settings))
    server = Orthanc(f"http://127.0.0.1:{port}")
    with subprocess.Popen([ORTHANC, folder / "orthanc.json"], stderr=subprocess.DEVNULL) as process:
        try:
            for _ in range(600):
                try:
                    server.get("/system")
                    break
                except urllib3.exceptions.HTTPError:
                    time.sleep(0.05)
            yield server
        finally:
            process.kill()


@contextmanager
def proxy(target, tls=None):
    """A server whose ``fault(request)`` may return a status, headers and body to answer with."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def passed_on(self):
            headers = {
                name: self.headers[name] for name in ("Accept", "Content-Type") if name in self.headers
            }
            reply = urllib3.request(self.command, target + self.path, body=self.body or None, headers=headers)
            return reply.status, {"Content-Type": reply.headers.get("Content-Type", "")}, reply.data

        def do_GET(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.requests.append(self)
            server.paths.append(f"{self.command} {self.path}")
            status, headers, body = server.fault(self) or self.passed_on()
            self.send_response(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)
            self.close_connection = "Content-Length" in headers

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.root = f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}/dicom-web"
        server.fault, server.requests, server.paths = lambda request: None, [], []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
