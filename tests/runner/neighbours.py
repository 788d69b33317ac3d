"""Servers and a process outside the trial, which note all that reaches them."""

import contextlib
import os
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NOTES_SIGNALS = """
import signal, sys
signal.signal(signal.SIGUSR1, lambda *_: print("signalled", flush=True))
print("ready", flush=True)
sys.stdin.read()
"""


class Neighbours(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        #: Everything but a GET.
        self.received = []
        self.certificate = str(folder / "certificate.pem")
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=x"
        names = ["-addext", "subjectAltName=IP:127.0.0.1"]
        files = ["-keyout", f"{self.certificate}.key", "-out", self.certificate]
        subprocess.run([*request.split(), *names, *files], check=True, capture_output=True)
        received = self.received

        class Web(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_GET(self):
                self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nshard")

            def do_POST(self):
                received.append(f"{self.command} {self.path}")
                self.rfile.read(int(self.headers.get("Content-Length", 0)))
                self.do_GET()

            do_PUT = do_DELETE = do_POST

        class Database(socketserver.StreamRequestHandler):
            def handle(self):
                for line in self.rfile:
                    received.append(line.decode().strip())
                    self.wfile.write(b"done\n")

        class Metrics(socketserver.DatagramRequestHandler):
            def handle(self):
                received.append(self.packet.decode())

        here, secure = ("127.0.0.1", 0), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        secure.load_cert_chain(self.certificate, f"{self.certificate}.key")
        encrypted = ThreadingHTTPServer(here, Web)
        encrypted.socket = secure.wrap_socket(encrypted.socket, server_side=True)
        process = self.enter_context(
            subprocess.Popen([sys.executable, "-c", NOTES_SIGNALS], stdin=-1, stdout=-1, text=True)
        )
        self.callback(process.stdin.close)
        process.stdout.readline()
        threading.Thread(target=lambda: received.extend(process.stdout), daemon=True).start()
        unix = str(folder / "database.sock")
        #: The names by which a script knows them.
        self.names = {
            "HTTP": f"http://127.0.0.1:{self._serve(ThreadingHTTPServer(here, Web))[1]}",
            "HTTPS": f"https://127.0.0.1:{self._serve(encrypted)[1]}",
            "DATABASE": self._serve(socketserver.ThreadingTCPServer(here, Database)),
            "UNIX": self._serve(socketserver.ThreadingUnixStreamServer(unix, Database)),
            "METRICS": self._serve(socketserver.UDPServer(here, Metrics)),
            "NEIGHBOUR": process.pid,
            "CERTIFICATE": self.certificate,
        }

    def _serve(self, server):
        server.daemon_threads = True
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        self.callback(server.server_close)
        self.callback(server.shutdown)
        return server.server_address

    @property
    def definitions(self):
        return "".join(f"{name} = {value!r}\n" for name, value in self.names.items())


def unused_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


#: Python as in a container that has no Landlock, no seccomp and no namespaces.
WITHOUT_THE_KERNEL = f"""#!{sys.executable}
import ctypes, os, platform, struct, sys
steps = [(0x20, 0, 0, 0)]
seccomp, unshare = {{"x86_64": (317, 272), "aarch64": (277, 97)}}[platform.machine()]
for number in (444, seccomp, unshare):
    steps += [(0x15, 0, 1, number), (6, 0, 0, 0x50000 | 38)]
code = b"".join(struct.pack("HBBI", *step) for step in [*steps, (6, 0, 0, 0x7FFF0000)])
buffer, libc = ctypes.create_string_buffer(code), ctypes.CDLL(None)
assert libc.prctl(38, 1, 0, 0, 0) == 0
assert libc.prctl(22, 2, struct.pack("HP", len(code) // 8, ctypes.addressof(buffer))) == 0
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
"""


def interpreter_without_the_kernel(folder):
    path = folder / "python"
    path.write_text(WITHOUT_THE_KERNEL)
    os.chmod(path, 0o755)
    return str(path)
