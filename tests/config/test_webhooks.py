"""The `webhooks` section, and the secrecy of its URLs."""

from contextlib import closing

import pytest

from rota.config.site_file import export_settings, read_settings
from rota.launch import prepare_folder
from rota.launch.start_options import StartOptions
from rota.model.errors import Invalid, Refused
from rota.protocol.cluster_folder import ClusterFolder
from rota.store.writer import Store

URL = "https://chat.invalid/s3cret"
SITE = f"webhooks: {{lab: {{url: '{URL}', format: slack}}}}"


def read(text):
    return read_settings(text.encode(), "rota.yaml")


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("lab: {format: slack}", "lab.url: the value is missing"),
        ("lab: 'https://chat.invalid/s3cret'", "expected keys with values, such as url"),
        ("lab: {url: 'chat.invalid/s3cret'}", "lab.url: expected a URL"),
        ("lab: {url: 'file:///s3cret'}", "lab.url: expected a URL"),
        ("lab: {url: 'https://chat.invalid:port/s3cret'}", "lab.url: expected a URL"),
        ("lab: {url: 'https://chat.invalid/a s3cret'}", "lab.url: expected a URL"),
        (f"lab: {{url: '{URL}', format: teams}}", "lab.format: expected 'json' or 'slack'"),
        (f"lab: {{url: '{URL}', users: '@all'}}", 'lab.users: there is no group "all"'),
        (f"a@b: {{url: '{URL}'}}", "a webhook's name has"),
        (f"none: {{url: '{URL}'}}", "means nobody"),
    ],
)
def test_a_mistake_is_named_without_quoting_the_url(entry, message):
    with pytest.raises(Invalid, match=f"^rota.yaml:2: webhooks.*{message}") as refusal:
        read(f"webhooks:\n  {entry}")
    assert "s3cret" not in str(refusal.value)


def test_shown_settings_hide_the_url_and_keep_it_when_they_are_applied(scenario):
    scenario.configure(SITE)
    shown = export_settings(scenario.state.settings)
    assert "chat.invalid" not in str(shown)
    scenario.configure(shown["yaml"].replace("format: slack", "format: json"))
    webhook = scenario.store.settings().webhooks["lab"]
    assert (webhook.url, webhook.format) == (URL, "json")
    with pytest.raises(Refused, match='no webhook "renamed"; write its URL'):
        scenario.configure(shown["yaml"].replace("lab:", "renamed:"))


def test_a_start_with_shown_settings_keeps_the_url_and_records_only_a_change(tmp_path):
    home = ClusterFolder(tmp_path)
    for text in (SITE, export_settings(read(SITE))["yaml"]):
        prepare_folder.prepare(home, StartOptions("local"), read(text))
    with closing(Store(home.store)) as store:
        assert store.settings().webhooks["lab"].url == URL
        (record,), _ = store.audit_records_after(0)
    assert (record.action, record.details) == ("apply_settings", {"sections": ["webhooks"]})
