import shutil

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
def tab(cluster, browser):
    """Opens a path in a tab that is logged in."""
    link, page = cluster.rota("web").stdout.strip(), browser.new_page()
    page.goto(link)

    def open_path(path):
        page.goto(link.partition("/?")[0] + path)
        return page

    return open_path
