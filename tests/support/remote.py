"""A client that reaches a cluster only over the network, and a link to it that can fail."""

import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

# With this as `sitecustomize`, Python is like one on a system that has none of these modules.
NOT_LINUX = """
import getpass, subprocess, sys, sysconfig, tempfile  # They choose their own modules by the system.

sysconfig.get_config_vars()
sys.platform = "darwin"
for name in "ray fcntl pwd grp resource termios psutil aiohttp numpy pydantic msgspec".split():
    sys.modules[name] = None
"""


class Laptop:
    """Its commands have no cluster's folder, and can import neither Ray nor anything of Linux's."""

    def __init__(self, folder, address, token):
        (site := folder / "site").mkdir(parents=True)
        (site / "sitecustomize.py").write_text(NOT_LINUX)
        (home := folder / "home").mkdir()
        self.env = {"HOME": str(home), "PATH": os.environ["PATH"], "PYTHONPATH": str(site)}
        self.env |= {"ROTA_ADDRESS": address, "ROTA_TOKEN": token, "LANG": "C.UTF-8"}

    def python(self, *words, status=0, input=None, env=None):
        done = subprocess.run(
            [sys.executable, *map(str, words)],
            env=self.env | (env or {}),
            input=input,
            capture_output=True,
            text=True,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert status is None or done.returncode == status, done.stderr
        return done

    def rota(self, *words, **options):
        return self.python("-m", "rota", *words, **options)

    def start(self, *words):
        command = [sys.executable, *words]
        return subprocess.Popen(command, env=self.env, stdout=subprocess.PIPE, text=True)


class Link:
    """Passes TCP connections on to a server. It keeps what is sent, and can lose replies."""

    def __init__(self, url):
        parts = urlsplit(url)
        self._server = parts.hostname, parts.port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"{parts.scheme}://127.0.0.1:{self._listener.getsockname()[1]}"
        self.sent = bytearray()
        self.loses = lambda request: False  # whether to break the connection before this reply
        self.lost = 0
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        request = bytearray()
        with suppress(OSError), client, socket.create_connection(self._server) as server:
            threading.Thread(target=self._send, args=[client, server, request], daemon=True).start()
            while reply := server.recv(1 << 16):
                asked = bytes(request)
                request.clear()
                if asked and self.loses(asked):
                    self.lost += 1
                    break
                client.sendall(reply)
            client.shutdown(socket.SHUT_RDWR)

    def _send(self, client, server, request):
        with suppress(OSError):
            while content := client.recv(1 << 16):
                self.sent += content
                request += content
                server.sendall(content)
            server.shutdown(socket.SHUT_RDWR)


def write_files(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
