import ast
import re

import pytest

from tests.docs.pages import PROJECT, sections
from tests.docs.references import REFERENCES, commands, config, python


@pytest.mark.parametrize("path", REFERENCES)
def test_a_reference_says_what_the_code_does(path):
    assert (PROJECT / path).read_text() == REFERENCES[path](), "run scripts/reference"


def test_every_key_is_named_where_its_link_leads():
    def is_explained(key):
        page, anchor = key.explained_in.split("#")
        name = key.path.rpartition(".")[2]
        return re.search(rf"[`.]{name}`|\b{name}:", sections(f"docs/{page}")[anchor])

    assert [key.path for key in config.Keys().all if not is_explained(key)] == []


def test_every_public_name_has_a_docstring():
    assert [name for name, each in python.public_names() if not ast.get_docstring(each)] == []


@pytest.mark.parametrize("name", commands.COMMANDS)
def test_a_command_explains_each_option_and_gives_an_example(name):
    parser = commands.described(name)
    assert [each.dest for each in parser.offered if not each.help] == []
    assert any(f"rota {name}" in example for example in parser.examples)
