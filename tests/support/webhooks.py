"""A real HTTP server on loopback that receives webhook posts."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "T000-s3cret"


class Receiver:
    """`answer` takes a post's body, and returns a status or writes an answer of its own."""

    def __init__(self, answer=lambda handler, body: 200):
        self.answer, self.tried, self.accepted = answer, [], []
        self.closing = threading.Event()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                receiver.tried.append((self.path, self.headers["Idempotency-Key"], body))
                with suppress(OSError):
                    if status := receiver.answer(self, body):
                        if status == 200:
                            receiver.accepted.append(body)
                        self.send_response(status)
                        self.send_header("Location", "/elsewhere")
                        self.end_headers()

            def do_CONNECT(self):
                receiver.tried.append((self.path, None, None))
                self.send_error(403)

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self.server.server_port}"
        self.url = f"http://{self.address}/{SECRET}"
        threading.Thread(target=self.server.serve_forever, args=[0.01], daemon=True).start()

    def hang(self, handler, body):
        self.closing.wait()

    def close(self):
        self.closing.set()
        self.server.shutdown()
        self.server.server_close()
