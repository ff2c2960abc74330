import sqlite3
from contextlib import closing
from hashlib import sha256

import pytest

from rota.model import size_limits
from rota.model.errors import Invalid
from rota.store import http_state
from rota.store.http_state import HttpState


def test_a_token_and_a_link_of_format_2_still_work_and_the_link_only_looks():
    with closing(sqlite3.connect("web.db", isolation_level=None)) as database:
        database.executescript(f"{http_state._MIGRATIONS[2]}; PRAGMA user_version = 2")
        row = "ada", "rota-old", sha256(b"rota-old").digest()
        database.execute("INSERT INTO tokens VALUES (?, ?, ?)", row)
    link = sha256(b"view rota-old").hexdigest()[:40]

    tokens = HttpState("web.db").tokens
    token = tokens.get_or_create("ada", "default")
    assert (token.secret, token.expires_at, token.read_only_key) == ("rota-old", None, link)
    assert tokens.find("rota-old") == tokens.find_by_key(link) == token
    tokens.longest_life = 3600.0
    assert not tokens.find("rota-old").has_expired
    assert (tokens.revoke("ada"), tokens.find("rota-old"), tokens.find_by_key(link)) == (
        True,
        None,
        None,
    )


def test_a_user_has_only_so_many_tokens():
    tokens = HttpState("web.db").tokens
    for number in range(size_limits.TOKENS.maximum):
        tokens.get_or_create("ada", str(number))
    with pytest.raises(Invalid, match="ada's tokens is over the limit"):
        tokens.get_or_create("ada", "another")
    assert tokens.get_or_create("bob", "default").user == "bob"
