import re

import pytest

from rota.config.site_file import export_settings, read_settings
from rota.model.errors import Invalid
from rota.model.settings.site import Settings


@pytest.mark.parametrize("text", ["", "# nothing\n", "shares:\n"])
def test_every_key_is_optional(text):
    assert read_settings(text.encode(), "rota.yaml") == Settings()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_clock_duration_is_read_however_the_file_was_saved(encoding):
    text = "# é\r\nshares:\r\n  half_life: 1:30:00\r\n"
    assert read_settings(text.encode(encoding), "rota.yaml").shares.half_life == 5400


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            b"shares:\n  half_lif: 1d",
            'f:2: shares: unknown key "half_lif" (did you mean "half_life"?)',
        ),
        (b"\nshares: {half_life: 90}", 'f:2: shares.half_life: the duration "90" could mean'),
        (b"shares: {half_life: 0s}", "f:1: shares.half_life: it must be more than 0"),
        (b"shares:\n  half_life:", "f:2: shares.half_life: the value is missing"),
        (b"jobs: {}\njobs: {}", 'f:2: the key "jobs" is on line 1 already'),
        (b"jobs:\n\tkill_grace: 1s", "indent with spaces"),
        (b"shares:\n tree:\n  a: {shares: -1}", "f:3: shares.tree.a.shares: it cannot be negative"),
        (b"shares:\n tree:\n  a:\n  a:", 'f:4: the key "a" is on line 3 already'),
        (b"shares:\n tree:\n  a: {children: {b: {share: 1}}}", '(did you mean "shares"?)'),
        (
            b"shares:\n tree:\n  a:\n   children: {a: }",
            "f:4: shares.tree.a.children.a: the project",
        ),
        (
            b"order:\n policy: one_list\n sort_by:\n - tall",
            "f:4: order.sort_by.0: unknown sort key",
        ),
        (b"order: {sort_by: fair_share}", "order.sort_by: it needs the policy"),
        (
            b"order: {policy: one_list}\nqueues: {a: {priority: 1}}",
            "f:2: queues.a.priority: the order",
        ),
        (b"order: {policy: fifo}", 'f:1: order.policy: unknown order "fifo"'),
        (b"order: {weights: {ticket: 1}}", '(did you mean "tickets"?)'),
        (b"tickets: {hierarchy: OO}", "at most once"),
        (b"users:\n ada: {functional_shares: 1}", "f:2: users.ada.functional_shares: they have no"),
        (b"groups:\n a: ['@b']\n b: ['@a']", "it contains itself"),
        (b"access:\n operators: '@staf'", 'f:2: access.operators: there is no group "staf"'),
        (b"jobs:\xc2\xa0\n  kill_grace: 1s", "line 1 has a no-break space"),
        (b"groups:\n  a:\xc2\xa0ada", "f:2: this has a no-break space"),
        (b"jobs: 3", "f:1: jobs: expected keys with values"),
        (b"- jobs", "f:1: expected keys with values"),
        (b"\n# caf\xe9", "f:2: this is not UTF-8"),
        (b"jobs: &loop [*loop]", "f:1: an alias is used inside the value"),
    ],
)
def test_a_mistake_is_named_with_its_line(text, message):
    with pytest.raises(Invalid, match=re.escape(message)):
        read_settings(text, "f")


def test_what_is_shown_reads_back():
    text = "shares: {half_life: 1d1.5s, tree: {a: {children: {default: }}}}\norder: {weights: {}}"
    settings = read_settings(text.encode(), "f")
    assert read_settings(export_settings(settings)["yaml"].encode(), "f") == settings != Settings()


def test_a_count_that_is_out_of_range_is_not_told_as_a_duration():
    with pytest.raises(Invalid, match=r"web\.port: it must be at most 65,535"):
        read_settings(b"web: {port: 70000}", "f")
