import re
from pathlib import Path

import pytest

from rota.config.site import present, read_settings
from rota.model.errors import Invalid
from rota.model.settings import Settings

DOCS = Path(__file__).parents[2] / "docs"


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
        (b"jobs: 3", "f:1: jobs: expected keys with values"),
        (b"- jobs", "f:1: expected keys with values"),
        (b"\n# caf\xe9", "f:2: this is not UTF-8"),
        (b"jobs: &loop [*loop]", "nested more than 64"),
    ],
)
def test_a_mistake_is_named_with_its_line(text, message):
    with pytest.raises(Invalid, match=re.escape(message)):
        read_settings(text, "f")


def test_what_is_shown_reads_back():
    settings = read_settings(b"shares: {half_life: 1d1.5s}", "f")
    assert read_settings(present(settings)["yaml"].encode(), "f") == settings != Settings()


def test_the_manual_gives_the_real_defaults():
    example = re.search(r"```yaml\n(.*?)```", (DOCS / "cluster.md").read_text(), re.DOTALL)[1]
    assert read_settings(example.encode(), "cluster.md") == Settings()
