import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_every_test_that_is_cited_for_a_promise_exists():
    cited = set(re.findall(r"`(test_\w+)`", (ROOT / "docs/reliability.md").read_text()))
    sources = (path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert cited
    assert cited <= {name for text in sources for name in re.findall(r"def (test_\w+)", text)}
