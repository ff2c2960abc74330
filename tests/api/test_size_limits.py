"""The limits, where they need no cluster."""

import re
from pathlib import Path

import pytest

from rota.api import job_builder
from rota.client.submit import runtime_env
from rota.config.yaml_document import Document
from rota.model import size_limits
from rota.model.errors import Invalid
from rota.model.jobs.ids import TaskIds
from rota.protocol.requests import read_request
from tests.support.scenario import ADA

PAGE = Path(__file__).parents[2] / "docs" / "limits.md"
LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
MERGES = "a0: &a0 {x: y}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(30)
)


def submit(payload=b"", **fields):
    plain = {"command": ["true"], "cwd": "/", "environment": {}, "umask": 0, "options": {}}
    request = read_request({"op": "submit", "token": "t", **plain, **fields})
    return job_builder.submit_command(request, payload, ADA, "host")


def with_variables(size):
    count, rest = divmod(size - len("true") - 9, 100_000)
    sizes = [100_000] * count + [rest]
    return submit(environment={f"V{n:02}": "x" * (each - 13) for n, each in enumerate(sizes)})


def with_ranges(count):
    return TaskIds.parse(",".join(f"{4 * n}-{4 * n + 2}" for n in range(count)))


def test_the_manual_gives_every_limit_as_the_code_has_it():
    stated = dict(re.findall(r"^\| `([A-Z_]+)` \| (.*?) \|", PAGE.read_text(), re.MULTILINE))
    real = {
        name: str(it)
        for name, it in vars(size_limits).items()
        if isinstance(it, size_limits.SizeLimit)
    }
    assert stated == real


@pytest.mark.parametrize(
    ("name", "bring"),
    [
        ("SCRIPT", lambda size: submit(b"#" * size, interpreter=["sh"])),
        ("WORD", lambda size: submit(command=["echo", "x" * size])),
        ("WORD", lambda size: submit(environment={"A": "\udcff" * (size - 2)})),
        (
            "WORD",
            lambda size: submit(
                command=["echo", "{v}{v}" + "x" * (size - 100_000)],
                options={"array": "1-2", "sweep": [["v", ["", "x" * 50_000]]]},
            ),
        ),
        ("COMMAND", with_variables),
        ("RUNTIME_ENV", lambda size: submit(b" " * size, attachments={"runtime_env": size})),
        ("ARRAY", lambda count: submit(options={"array": f"1-{count}"})),
        ("DEPENDENCIES", lambda count: submit(options={"after": list(range(count))})),
        ("HOSTS", lambda count: submit(options={"host": ["node"] * count})),
        ("YAML_DEPTH", lambda depth: Document(b"[" * depth + b"]" * depth, "f")),
        pytest.param("RANGES", with_ranges, marks=pytest.mark.slow),
        pytest.param(
            "ATTACHMENTS",
            lambda size: submit(bytes(size), attachments={"a": size}),
            marks=pytest.mark.slow,
        ),
        pytest.param("YAML_FILE", lambda size: Document(b"#" * size, "f"), marks=pytest.mark.slow),
    ],
)
def test_a_limit_may_be_reached_but_not_passed(name, bring):
    bound = getattr(size_limits, name)
    assert bring(bound.maximum)
    with pytest.raises(Invalid, match=f"is over the limit of {bound}; "):
        bring(bound.maximum + 1)


def test_a_vast_sweep_is_refused():
    with pytest.raises(Invalid, match=f"the sweep is over the limit of {size_limits.SWEEP}"):
        submit(options={"array": "1", "sweep": [[name, list("0123456789")] for name in "abcdefgh"]})


@pytest.mark.parametrize(
    "read", [lambda path: Document(path.read_bytes(), "f"), lambda path: runtime_env.pack("f")]
)
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LAUGHS, "f:19: with its aliases written out, this is over the limit of 1,000,000 values"),
        (MERGES, "with its aliases written out, this is over the limit of 1,000,000 values"),
        (LAUGHS.replace("x", "x" * 1000), "f:16: with its aliases written out, this is over the"),
        ("a: &a {b: [*a]}", "f:1: an alias is used inside"),
        ("a: &a {<<: *a}", "f:1: an alias is used inside"),
        ("- " * 100_000, "f: the nesting is over the limit of 64 levels"),
        (
            "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(70)),
            "f:66: the nesting is over the limit of 64 levels",
        ),
    ],
    ids=["laughs", "merges", "long laughs", "circle", "merged circle", "deep", "deep by alias"],
)
def test_yaml_cannot_blow_up(read, text, message):
    Path("f").write_text(text)
    with pytest.raises(Invalid, match=re.escape(message)):
        read(Path("f"))


def test_aliases_and_merges_within_the_limits_are_read():
    text = b"a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}\nd: *a"
    value = Document(text, "f").value
    assert (value["c"], value["d"]) == ({"x": "3", "y": "1", "z": "2"}, {"x": "1", "y": "1"})
