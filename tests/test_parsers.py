"""Whatever a parser is given, it gives a value or raises rota's own error."""

import math
import os
import re
import shlex
from contextlib import suppress
from pathlib import Path

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rota.api.connection import decode_message, encode_frame
from rota.api.http.ray_jobs.submission import RaySubmission
from rota.client.accounting_filters import read_past_time
from rota.client.cluster import Cluster
from rota.client.submit import runtime_env
from rota.client.submit.scripts import Script
from rota.config.site_file import export_settings, read_settings
from rota.dialects.gridengine.hooks.stored_options import check as check_origin
from rota.dialects.gridengine.importer.convert import import_cell
from rota.dialects.gridengine.importer.qconf_parser import Cell
from rota.dialects.gridengine.options import parser, values
from rota.dialects.gridengine.options.translation import Translation, add_submitter
from rota.model import units, wildcards
from rota.model.cluster.resources import Resource
from rota.model.errors import RotaError
from rota.model.files import staged_paths, text_encoding
from rota.model.jobs import sweeps
from rota.model.jobs.ids import TaskIds, format_id, parse_id
from rota.model.settings import calendars
from rota.model.settings.load_formula import Formula
from rota.model.settings.queues import CalendarSettings
from rota.protocol import framing
from rota.protocol.options.sweep_values import read_axes
from rota.protocol.options.table import OPTIONS, flag
from rota.simulator.trace_files import read_log
from rota.state.explain.site_info import site_info
from tests.support.bad_input import SITE
from tests.support.scenario import Scenario

SAMPLES = Path(__file__).parent / "dialects" / "gridengine" / "samples"
EXAMPLES = 25
quick = settings(max_examples=EXAMPLES, suppress_health_check=list(HealthCheck))

# As the kernel hands them over: any bytes, of which some are not UTF-8.
ANY_TEXT = st.binary(max_size=12).map(os.fsdecode) | st.text(max_size=12)
ODDITIES = [
    *"0123456789-:.,=+*/\\ \t\r\n\0\"'#[]{}()|&!@~", "", "²", "٣", "\xa0", "\udcff", "é", "nan",
    "inf", "1e999", "9" * 30, "9" * 400, "9" * 5000, "-1", "NONE", "INFINITY", "..", "://",
]  # fmt: skip


def near(*samples):
    """Good input with a few pieces changed, which gets further into a parser than noise does."""

    @st.composite
    def changed(draw):
        pieces = re.findall(r"\w+|\W", draw(st.sampled_from(samples)))
        others = st.sampled_from(ODDITIES) | st.sampled_from(pieces) | ANY_TEXT
        chance = draw(st.randoms(use_true_random=True))
        for _ in range(draw(st.integers(1, 3))):
            at = chance.randrange(len(pieces) + 1)
            pieces[at : at + chance.randint(0, 1)] = [draw(others)]
        return "".join(pieces)

    return changed()


def finite(number):
    assert math.isfinite(number)


def read_calendar(text, field):
    calendar = calendars.Calendar(CalendarSettings(**{field: (text,)}))
    assert next(calendar.spans(1e9))[0] == 1e9


def read_formula(text):
    with suppress(ZeroDivisionError):  # which its one caller expects
        Formula(text).value(lambda _: 2.0)


def read_log_text(text):
    Path("log").write_bytes(os.fsencode(text))
    read_log("log", None)


def read_site(text):
    read = read_settings(os.fsencode(text), "f")
    assert read_settings(export_settings(read)["yaml"].encode(), "f") == read


def read_runtime_env(text):
    Path("env").write_bytes(os.fsencode(text))
    runtime_env.pack("env")


SWF = "; MaxProcs: 8\n; UnixStartTime: 9\n1 0 5 60 2 -1 -1 2 100 -1 1 3 4 -1 1 -1 -1 -1\n"
PARSERS = {
    "duration": (lambda text: finite(units.parse_duration(text)), near("1h30m", "1:30:00", "9s")),
    "size": (units.parse_size, near("1.5GiB", "512M")),
    "moment": (
        lambda text: finite(units.parse_moment(text, 1e9)),
        near("22:30", "2030-01-31T22:30+01:00", "0001-01-01", "+2h"),
    ),
    "past": (lambda text: finite(read_past_time(text)), near("7d", "2030-01-31")),
    "signal": (units.parse_signal, near("SIGUSR1", "10")),
    "id": (parse_id, near("12.3-9")),
    "ranges": (lambda text: TaskIds.parse(text)[0], near("0-99:2,150", "1-9:2,2-8:2")),
    "week": (lambda text: read_calendar(text, "week"), near("mon-fri,sun 8-18,22:30-6 off")),
    "year": (
        lambda text: read_calendar(text, "year"),
        near("2030-12-24..2030-12-26 on", "1.1.2030-3.1.2030=8-9=suspended"),
    ),
    "zone": (calendars.parse_zone, near("Europe/Berlin")),
    "formula": (read_formula, near("min(cpu, 2) * -np_load_avg + 1.5 / 100")),
    "pattern": (lambda text: wildcards.matches(text, "node1"), near("!(a*|node[0-9])&b?")),
    "amount": (lambda text: finite(Resource("number").parse(text)), near("1.5")),
    "sweep": (read_axes, near('lr=0.1,"a,b"')),
    "sweep line": (
        lambda text: sweeps.command_for([b"sh", b"-c", os.fsencode(text)], {"x": b"'"}),
        near("echo '{x}' \"$(a {x})\" $(({x})) # `{x}`"),
    ),
    "stage in": (
        lambda text: staged_paths.parse_input(os.fsencode(text)),
        near("a/b", "n=https://u:p@host:80/a%20b?q"),
    ),
    "stage out": (lambda text: staged_paths.parse_output(os.fsencode(text)), near("a/*=s3://[::1]/c")),
    "directives": (
        lambda text: Script("s", os.fsencode(text)),
        near("#!/bin/sh -e\n#ROTA --name 'a b' --time=1h --hold # why\n#ROTA --sweep a=1,2\n"),
    ),
    "qsub size": (values.parse_size, near("1.5e3G", "2gb")),
    "qsub seconds": (values.parse_seconds, near("1::30.5")),
    "qsub date": (
        lambda text: values.parse_date_time(text, "-a"), near("203001312230.15", "01312230")
    ),
    "qsub tasks": (values.parse_task_range, near("1-10:2", "1,3,5", "1,2,2000000000")),
    "qsub slots": (values.parse_slot_ranges, near("2,4-8", "-8")),
    "rota.yaml": (read_site, near(SITE, "jobs: &a {mailer: m}\nray: {<<: *a}", 'a: "\\u0041"')),
    "runtime env": (
        read_runtime_env,
        near("env_vars: {A: '1'}\nconfig: {a: 2030-01-31, b: !!int 3}\nworking_dir: s3://a"),
    ),
    "http job": (
        lambda text: RaySubmission.read(os.fsencode(text)).options(1),
        near('{"entrypoint":"a","entrypoint_num_cpus":1,"metadata":{"gpus":"1","time":"1h"}}'),
    ),
    "swf": (read_log_text, near(SWF)),
    "accounting": (read_log_text, near(*(SAMPLES / "accounting").read_text().splitlines()[4:])),
    "frame": (lambda text: decode_message(os.fsencode(text)), near('{"op":"jobs","a":[1.5,null]}')),
}  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize("name", PARSERS)
@quick
@given(st.data())
def test_a_parser_gives_a_value_or_a_message(name, data):
    parse, texts = PARSERS[name]
    with suppress(RotaError):
        parse(data.draw(texts))


@quick
@given(near("1", "0.5", "1h", "2G", "a=1,b", "1-4", "USR1@9s", "22:30", "~/a:b"))
def test_every_option_gives_a_value_or_a_message(text):
    for name, option in OPTIONS.items():
        with suppress(RotaError):
            option.read(text)
        with suppress(RotaError):
            Script("s", os.fsencode(f"#ROTA {flag(name)} {shlex.quote(text)}"))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    scenario = Scenario(tmp_path_factory.mktemp("site"))
    scenario.configure(SITE)
    scenario.store.close()
    return msgspec.to_builtins(site_info(scenario.state.tables, scenario.now))


@quick
@given(
    line=near(
        "-l h_rt=1:0:0,h_vmem=2G,gpu=1,licence=1,span=9,disk=1G -pe smp 2-4 -q all.q@@big",
        "-N a -t 1-9:2 -tc 2 -p -5 -m abe -M a@b -v A='1,2',B -o ~/$JOB_ID -e host:e -wd ~",
        "-soft -l colour=red -q night -hard -l slots=2 -a 01312230 -binding linear:2 -@ none",
    )
)
def test_qsubs_options_give_a_job_or_a_complaint(site, line):
    with suppress(RotaError):
        reader = parser.OptionParser()
        reader.parse_lines(parser.directives(os.fsencode(f"#$ {line}")), "s")
        add_submitter(reader.given, "job", "/", Cluster().gateway)
        translation = Translation(reader.given, site, None)
        translation.stream_path("o", "/")
        check_origin(translation.dialect_fields("/")["origin"])


DUMPS = {path.name: path.read_text() for path in sorted((SAMPLES / "qconf").iterdir())}


@settings(quick, max_examples=EXAMPLES // 5)
@given(st.data())
def test_a_damaged_qconf_dump_gives_settings_or_a_message(data):
    name = data.draw(st.sampled_from(list(DUMPS)))
    damaged = os.fsencode(data.draw(near(DUMPS[name])))
    with suppress(RotaError):
        cell = Cell()
        for source, text in (
            DUMPS | {name: text_encoding.decode(damaged, name, text_encoding.LATIN_1)}
        ).items():
            cell.read(text, source)
        assert import_cell(cell).yaml.encode()


@quick
@given(st.integers(0, 2**40), st.integers(0, 2**50), st.integers(0, 10**17), st.integers(0, 2**31))
def test_what_is_written_reads_back(milliseconds, size, job, task):
    seconds = milliseconds / 1000
    exact = units.format_duration(seconds, exact=True)
    assert units.parse_duration(exact) == pytest.approx(seconds, abs=1e-5, rel=0)
    assert units.parse_size(units.format_size(size)) == pytest.approx(size, rel=0.05)
    assert parse_id(format_id(job, task)) == (job, (task, task))


@quick
@given(st.sets(st.integers(0, 60), min_size=1), st.integers(0, 60), st.integers(0, 60))
def test_an_array_has_the_ids_that_were_given(ids, first, last):
    tasks = TaskIds.parse(str(TaskIds.parse(",".join(map(str, ids)))))
    assert [tasks[index] for index in range(len(tasks))] == sorted(ids)
    assert list(tasks.part(tasks.span(first, last))) == [
        n for n in sorted(ids) if first <= n <= last
    ]


@quick
@given(st.lists(ANY_TEXT.filter(lambda text: "\0" not in text), min_size=1))
def test_quoted_values_of_a_sweep_read_back(texts):
    quoted = ",".join('"' + text.replace('"', '""') + '"' for text in texts)
    assert read_axes(f"x={quoted}") == [("x", texts)]


@quick
@given(st.dictionaries(ANY_TEXT, ANY_TEXT | st.integers(-(2**63), 2**63)), st.binary())
def test_a_frame_reads_back(message, payload):
    for frame in (encode_frame(message, payload), framing.frame(framing.encode(message), payload)):
        size, _ = framing.HEADER.unpack_from(frame)
        rest = frame[framing.HEADER.size :]
        assert (decode_message(rest[:size]), rest[size:]) == (message, payload)


@quick
@given(st.text(), st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"]))
def test_text_reads_back_in_any_unicode_encoding(text, encoding):
    content = f"text{text}".encode(encoding)
    assert text_encoding.decode(content, "f") == f"text{text}"
    assert text_encoding.as_utf8(content, "f") == f"text{text}".encode()
