import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.browser import OTHER_NAME


@pytest.fixture
def browser():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=[f"--host-resolver-rules=MAP {OTHER_NAME} 127.0.0.1"],
        )


@pytest.fixture
def expect():
    from playwright.sync_api import expect

    return expect


@pytest.fixture
def other_site():
    """A server on another port, which answers everything with its `text` and keeps `cookies`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.cookies.append(self.headers["Cookie"])
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(server.text.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.text, server.cookies = "", []
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.fixture
def tab(cluster, browser):
    """Opens a path in a tab that is logged in."""
    link, page = cluster.rota("web").stdout.strip(), browser.new_page()
    page.goto(link)

    def open_path(path):
        page.goto(link.partition("/?")[0] + path)
        return page

    return open_path
