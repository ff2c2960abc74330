"""Each kind of file gives the same result however it was saved, or a message with the cause."""

import os
from pathlib import Path

import pytest

from rota.client.submit import runtime_env, sweeps
from rota.client.submit.scripts import Script
from rota.config.site_file import read_settings
from rota.dialects.gridengine.importer.convert import import_cell
from rota.dialects.gridengine.importer.input_sources import from_folder
from rota.dialects.gridengine.options.parser import OptionParser, directives
from rota.model.errors import Invalid
from rota.simulator.trace_files import read_log

SAMPLES = Path(__file__).parent / "dialects" / "gridengine" / "samples"
RECORD = (SAMPLES / "accounting").read_text().splitlines()[-1].split(":")
WAYS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-le"),
    "no last line end": lambda text: text.rstrip("\n").encode(),
}


def script(path):
    read = Script.read(path, path)
    (reader := OptionParser()).parse_lines(directives(read.content), path)
    return read.content.rstrip(), read.interpreter, read.directives.options(), reader.given


def lines(path):
    sweeps.expand_into_array(options := {"each_line": path}, ["{line}"], b"")
    return options["sweep"]


def option_file(path):
    (reader := OptionParser()).parse_file(path)
    return reader.given


def log(path):
    return read_log(path, None).jobs


def dump(path):
    return import_cell(from_folder(Path(path).parent)).yaml


FILES = {
    "settings": (lambda path: read_settings(Path(path).read_bytes(), path), "users:\n  zoé:\n"),
    "runtime env": (runtime_env.pack, "env_vars:\n  A: é\n"),
    "script": (script, "#!/bin/sh\t-e\n#ROTA\t--name é\n#$\t-A é\necho é\n"),
    "lines": (lines, "café\n\tb c\n"),
    "options": (option_file, "-cwd\t-A é\n-N b # note\n"),
    "swf": (log, "; Note: é\n; MAXPROCS: 4\n1\t0 5 60 2 -1 -1 2 99 -1 1 3 4 -1 1 -1 -1 -1\n"),
    "accounting": (log, ":".join([*RECORD[:3], "zoé", *RECORD[4:]]) + "\n"),
    "dump": (dump, "name\tgénome\noticket 0\nfshare 0\nacl NONE\nxacl NONE\n"),
}


def result(kind, save):
    read, text = FILES[kind]
    Path("file").write_bytes(save(text))
    return read("file")


def latin_1(text):
    return text.encode("latin-1")


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("kind", FILES)
def test_a_file_gives_the_same_however_it_was_saved(kind, way):
    clean = result(kind, str.encode)
    assert clean
    assert result(kind, WAYS[way]) == clean


@pytest.mark.parametrize("kind", ["swf", "accounting", "dump"])
def test_what_an_old_system_wrote_may_be_latin_1(kind):
    assert result(kind, latin_1) == result(kind, str.encode)


@pytest.mark.parametrize("kind", ["settings", "runtime env"])
def test_yaml_in_latin_1_is_refused_with_its_line(kind):
    with pytest.raises(Invalid, match="file:2: this is not UTF-8 text"):
        result(kind, latin_1)


def test_latin_1_that_goes_to_a_job_is_kept():
    assert result("script", latin_1)[0].endswith(b"echo \xe9")
    assert os.fsencode(result("lines", latin_1)[0][1][0]) == b"caf\xe9"
    assert os.fsencode(result("options", latin_1)["A"]) == b"\xe9"


def test_utf_16_that_is_cut_short_is_named():
    with pytest.raises(Invalid, match="file:4: this is not UTF-16 text"):
        result("script", lambda text: text.encode("utf-16")[:-1])


def test_a_script_with_mixed_line_ends_gets_a_note():
    assert Script("s", b"#!/bin/sh\n\necho\r\n").notes == [
        "s has Windows or Mac line ends; the job's copy has LF"
    ]


@pytest.mark.parametrize("content", [b".\0./a\0", b".\0./ab\0", b"./a\0./b\0"])
def test_the_output_of_find_print0_is_not_taken_for_a_list_of_lines(content):
    with pytest.raises(Invalid, match="has a NUL character"):
        result("lines", lambda _: content)
