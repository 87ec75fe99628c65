"""An HTTP and an SFTP server on loopback."""

import contextlib
import http.server
import re
import socket
import socketserver
import struct
import threading
import time
import zlib

import paramiko


class ZipServer(http.server.ThreadingHTTPServer):
    """Serves `data` in ranges. `fault` spoils every answer, and `next_faults` one GET each."""

    def __init__(self, data):
        super().__init__(("127.0.0.1", 0), _Ranges)
        self.data, self.fault, self.next_faults, self.lengths = data, None, [], []
        self.url = f"http://127.0.0.1:{self.server_port}/a.mrec.zip"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, *_):
        pass

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Ranges(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self.answer(200, len(self.server.data), self.server.fault)

    def do_GET(self):
        server = self.server
        fault = server.next_faults.pop(0) if server.next_faults else server.fault
        if fault == "reset":
            self.reset()
            return
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        status, body = 200, server.data
        if asked and fault != "whole":
            status, body = 206, body[int(asked[1]) : int(asked[2]) + 1]
        if fault == "short":
            body = body[:-9]
        server.lengths.append(len(body))
        self.answer(500 if fault == "error" else status, len(body), fault)
        self.wfile.write(body[: len(body) // 2] if fault in ("dropped", "reset late") else body)
        if fault == "reset late":
            self.reset()

    def reset(self):
        """Closing without lingering sends TCP's reset."""
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.rfile.close()
        self.connection.close()

    def answer(self, status, length, fault):
        if fault == "silent":
            time.sleep(0.5)
        if "a.mrec.zip" not in self.path:
            status = 404
        self.send_response(503 if fault == "down" else status)
        self.send_header("Content-Length", str(length))
        self.send_header("ETag", f'"{zlib.crc32(self.server.data)}"')
        self.end_headers()


class _AnyLogin(paramiko.ServerInterface):
    def check_auth_password(self, username, password):
        return paramiko.AUTH_SUCCESSFUL

    def check_channel_request(self, kind, channel):
        return paramiko.OPEN_SUCCEEDED


class _ReadOnlyFolder(paramiko.SFTPServerInterface):
    def __init__(self, server, folder):
        self.folder = folder

    def stat(self, path):
        file = self.folder / path.lstrip("/")
        if not file.exists():
            return paramiko.SFTP_NO_SUCH_FILE
        return paramiko.SFTPAttributes.from_stat(file.stat(), file.name)

    def list_folder(self, path):
        return [self.stat(f"{path}/{f.name}") for f in (self.folder / path.lstrip("/")).iterdir()]

    def open(self, path, flags, attributes):
        handle = paramiko.SFTPHandle()
        handle.readfile = (self.folder / path.lstrip("/")).open("rb")
        return handle


@contextlib.contextmanager
def sftp_server(folder):
    """Serves `folder`, and gives the port."""
    key, transports = paramiko.ECDSAKey.generate(), []

    class Session(socketserver.BaseRequestHandler):
        def handle(self):
            transport = paramiko.Transport(self.request)
            transports.append(transport)
            transport.add_server_key(key)
            transport.set_subsystem_handler("sftp", paramiko.SFTPServer, _ReadOnlyFolder, folder)
            transport.start_server(server=_AnyLogin())
            transport.join()

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Session) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
            for transport in transports:
                transport.close()
