"""The JSON Schema, against rota's own reading of the same files."""

import json
import re

import pytest
import yaml
from jsonschema import Draft202012Validator
from pydantic import ValidationError

from rota.config.json_schema import json_schema
from rota.config.site_file import SiteFile, export_settings, read_settings
from rota.config.yaml_document import Document
from rota.model.errors import Invalid
from tests.docs.pages import PROJECT, WRITTEN_PAGES, blocks
from tests.docs.references.config import Keys
from tests.support.cluster import run_rota

SCHEMA = Draft202012Validator(json_schema())
EXAMPLES = {
    **{b.place: b.text for page in WRITTEN_PAGES for b in blocks(page) if b.language == "yaml"},
    **{path.parent.name: path.read_text() for path in PROJECT.glob("examples/*/rota.yaml")},
}


class Yaml12(yaml.SafeLoader):
    """It types scalars as editors do: `1:30:00` and `no` are text."""

    yaml_implicit_resolvers = {}


for tag, pattern in {
    "null": "~|null|",
    "bool": "true|True|false|False",
    "int": "[-+]?[0-9]+",
    "float": r"[-+]?[0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?",
}.items():
    Yaml12.add_implicit_resolver(f"tag:yaml.org,2002:{tag}", re.compile(f"({pattern})$"), None)


def objections(text):
    value = json.loads(json.dumps(yaml.load(text, Yaml12)))  # which makes every key a string
    return [error.message for error in SCHEMA.iter_errors(value)]


def test_the_command_prints_a_schema_and_needs_no_cluster():
    printed = json.loads(run_rota("config", "schema").stdout)
    Draft202012Validator.check_schema(printed)
    assert printed == json_schema()
    assert "takes no FILE" in run_rota("config", "schema", "rota.yaml", status=2).stderr


@pytest.mark.parametrize("place", EXAMPLES)
def test_an_example_passes_and_so_does_what_config_show_makes_of_it(place):
    shown = export_settings(read_settings(EXAMPLES[place].encode(), place))["yaml"]
    assert objections(EXAMPLES[place]) == objections(shown) == []


VALUES = [
    *["", "0", "1", "7", "-3", "0.5", "1e3", "1_000", "'7'", "'0.5'", "true", "no", "On", "word"],
    *["90s", "1H 30m", "1:30:00", ".5d", "250ms", "1.5G", "4gib", "512 MB", "/a/path", "full"],
    *["users", "[]", "[1, a, true]", "[users, hosts]", "{a: 1}", "{a: }", "{1: [b]}"],
]


@pytest.mark.slow
def test_whatever_rota_takes_for_a_key_passes():
    taken = 0
    for key in Keys().all:
        for text in VALUES:
            for word in reversed(key.path.replace("[]", ".[]").split(".")):
                text = f"[{text}]" if word == "[]" else f"{{{word}: {text}}}"
            try:
                SiteFile.model_validate(Document(text.encode(), "f").value)
            except ValidationError:
                continue
            taken += 1
            assert objections(text) == [], text
    assert taken > 1000


@pytest.mark.parametrize(
    "text",
    [
        "- queues",
        "queue: {short: {}}",
        "queues: {}",
        "queues: [short, long]",
        "queues: {short: {max_tim: 1h}}",
        "queues: {short: {max_time: 90}}",
        "queues: {short: {max_time: '1:30'}}",
        "queues: {short: {max_time: 2 hours}}",
        "queues: {short: {max_memory: 4096}}",
        "queues: {short: {max_memory: 4X}}",
        "queues: {short: {max_cpus: 0}}",
        "queues: {short: {slots: -1}}",
        "queues: {short: {slots: 1.5}}",
        "queues: {short: {priority: high}}",
        "queues: {short: {default: maybe}}",
        "queues: {short: {hosts: {node01: 1}}}",
        "queues: {a: , b: {subordinates: {queue: a}}}",
        "queues: {a: , b: {subordinates: [{action: requeue}]}}",
        "queues: {a: , b: {subordinates: [{queue: a, threshold: half}]}}",
        "shares: {half_life: }",
        "shares: {tree: {a: 3}}",
        "shares: {tree: {a: {shares: -1}}}",
        "shares: {tree: {a: {children: {b: {share: 1}}}}}",
        "quotas: {name: one}",
        "quotas: [{each: user, limit: {cpus: 1}}]",
        "preset: fifo",
        "order: {policy: one_list, sort_by: [tall]}",
        "parallel_environments: {mpi: {allocation: fillup}}",
        "checkpoints: {a: {when: never}}",
        "execution: {scratch: tmp}",
        "execution: {sensors: [{interval: 5s}]}",
        "gridengine: {resources: {ram: mem}}",
        "web: {port: 70000}",
    ],
)
def test_a_typical_mistake_is_refused_by_both(text):
    with pytest.raises(Invalid):
        read_settings(text.encode(), "f")
    assert objections(text)
