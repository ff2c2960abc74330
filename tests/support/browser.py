"""What the tests of the web page in a browser share."""

HOSTILE = '<img src=x onerror="document.title=1">'
# The tests' browser finds this name on loopback, but treats it as any other site without HTTPS.
OTHER_NAME = "head.test"


def press(page, label):
    page.locator("main").get_by_text(label, exact=True).click()


def wait_for_refresh(page):
    before = page.locator("footer time").inner_text()
    page.wait_for_selector(f"footer time:not(:has-text('{before}'))", timeout=20_000)
