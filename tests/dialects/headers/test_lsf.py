"""Translates `#BSUB` lines, with no cluster."""

import json
import os
import re
import signal
from datetime import datetime

import pytest

from rota.model.errors import Invalid

M, G = 1 << 20, 1 << 30


def bsub(lines):
    return "\n".join(f"#BSUB {line}" for line in lines.split("\n"))


@pytest.mark.parametrize(
    ("lines", "options"),
    [
        ("-J a[1-10:3,12]%2", {"name": "a", "array": "1-10:3,12", "max_running": 2}),
        ('-q "short long" -P lab -H', {"queue": "short,long", "project": "lab", "hold": True}),
        ("-W 1:30 -c 90 -Jd 'a b'", {"time": 5400, "cpu_time": 5400, "comment": "a b"}),
        ("-W10 -wa USR1 -wt 2", {"time": 600, "signal": (signal.SIGUSR1, 120)}),
        ("-n 4", {"ranks": 4}),
        ("-n4 -R span[hosts=1]", {"hosts": 1, "ranks_per_host": 4}),
        ('-R "span[ptile=4]"\n-n 8', {"hosts": 2, "ranks_per_host": 4}),
        ("-n 10 -R span[ptile=4]", {"hosts": 3, "ranks": 10}),
        ("-n 32 -x", {"hosts": 2, "ranks_per_host": 16, "exclusive": True}),
        ("-nnodes 2", {"hosts": 2, "exclusive": True}),
        ("-M 4000", {"memory": 4000 * M}),
        ("-n 4 -M 1G -R 'select[mem>2000] rusage[mem=2GB]'", {"ranks": 4, "memory": 2 * G}),
        ("-n 4 -R rusage[mem=1G/task]", {"ranks": 4, "slot_memory": G}),
        (
            "-n 2 -R 'span[ptile=1] rusage[mem=4G/job]'",
            {"hosts": 2, "ranks_per_host": 1, "memory": 2 * G},
        ),
        ("-gpu -", {"gpus": 1}),
        (
            '-n 4 -gpu "num=2:mode=exclusive_process:mps=no"',
            {"hosts": 1, "ranks_per_host": 4, "gpus": 2},
        ),
        ("-n 8 -gpu num=1/task", {"hosts": 2, "ranks_per_host": 4, "gpus": 4}),
        ("-gpu gmodel=TeslaV100_SXM2_32GB", {"gpus": 1, "gpu_type": "V100"}),
        ("-gpu num=2:gmem=10G", {"gpus": 2, "gpu_memory": 10 << 30}),
        (
            "-R 'select[ngpus>0] rusage[ngpus_excl_p=2,matlab=1]'",
            {"gpus": 2, "resource": [("matlab", "1")]},
        ),
        (
            "-R 'select[(a || b) && model == X5 && hname!=n3]'",
            {"resource": [("features", "a|b"), ("model", "X5")], "exclude_host": ["n3"]},
        ),
        ("-R ssd -R select[mem>1024]", {"resource": [("ssd", "true"), ("mem_free", f"{G}B")]}),
        ("-m 'n5 rack'", {"host": ["n5", "@rack"]}),
        (
            "-w 'done(1) && (ended(2[3]) && exit(4)) && 5'",
            {"after": ["1", "5"], "after_any": ["2.3"], "after_failure": ["4"]},
        ),
        ("""-w 'started("align") && numdone(3,*)'""", {"after_start": ["7", "8"], "after": ["3"]}),
        ("-J [1-2] -w done(align[*])", {"array": "1-2", "after_each": ["7", "8"]}),
        ("-b 2100:1:2:3:04", {"at": datetime(2100, 1, 2, 3, 4).timestamp()}),
    ],
)
def test_a_line_gives_rotas_options(translate, lines, options):
    job = translate(bsub(lines))
    assert (job.asked, job.notes) == (options, [])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-Is", "-Is is refused"),
        ("-E 'make'", "-E is refused"),
        ("-a 'docker(ubuntu)'", "-a is refused"),
        ("-n 0", "-n: it must be at least 1"),
        ("-W 1:00:00", '-W: "1:00:00" is not a duration'),
        ("-M 8", "-M: 8 may mean 8MB or 8GB"),
        ("-J a[1-", "-J: write it as"),
        ("-J a[1-3]%0", "-J: it must be at least 1"),
        ("-b 25:00", "-b: there is no such time"),
        ("-wt 5", "-wa and -wt must be given together"),
        ("-cwd run/%J", "-cwd is refused"),
        ("-oo gone/%J.out", "-oo: there is no folder"),
        ("-gpu mig=3", "-gpu mig is refused"),
        ("-R span[hosts=2]", "write span[hosts=1]"),
        ("-R rusage[mem=1G", "brackets"),
        ("-R rusage[abaqus=1]", "-R rusage abaqus is refused"),
        ("-R rusage[mem=1G/core]", '"/core" is not one of'),
        ("-R 'select[mem>1G || ssd]'", "-R select is refused"),
        ("-R select[mem<1G]", "cannot compare it with <"),
        ("-R '2*{ssd} + 1*{big}'", "no compound"),
        ("-w 'done(1) || done(2)'", "-w is refused"),
        ("-w 'exit(1, 3)'", '-w is refused: rota cannot honour "exit(1, 3)"'),
        ("-w done(gone)", '-w: you have no job "gone"'),
    ],
)
def test_a_bad_line_is_refused_with_its_place(translate, line, message):
    with pytest.raises(Invalid, match=f"^job.sh:3: .*{re.escape(message)}"):
        translate(bsub(f"-r\n{line}"))


def test_the_sites_unit_of_memory_can_be_named(translate, monkeypatch):
    assert translate(bsub("-M 8"), memory="1G").asked == {"memory": G}
    monkeypatch.setenv("LSF_UNIT_FOR_LIMITS", "GB")
    assert translate(bsub("-M 8 -R rusage[mem=512MB]")).asked == {"memory": 8 * G}


def test_options_that_only_tune_share_one_warning(translate):
    job = translate(bsub("-We 10 -G lab\n-n 2 -R 'order[ut] affinity[core(4)]'"))
    assert job.asked == {"ranks": 2, "rank_cpus": 4}
    assert job.notes == ["job.sh: -We, -G, -R order, -R affinity binding have no effect in rota"]


@pytest.mark.parametrize(
    ("line", "logs", "emptied"),
    [
        ("-r", [], []),
        ("-o %J.%I.out", ["{job}.0.out"], []),
        ("-J a[1-2] -oo %J.%I.out -eo err", ["{job}.{task}.out", "err"], ["stdout"]),
        ("-o logs -eo logs/", ["logs/{job}.out", "logs/{job}.err"], ["stderr"]),
        ("-oo %J -eo %J", ["{job}"], ["stdout"]),
        ("-cwd logs -o out", ["logs/out"], []),
    ],
)
def test_logs_are_named_as_lsf_names_them(translate, line, logs, emptied):
    os.mkdir("logs")
    job = translate(bsub(line))
    assert (job.logs, json.loads(job.dialect["origin"])["emptied"]) == (logs, emptied)


@pytest.mark.parametrize(
    ("value", "expected"),
    [("none", {}), ("'all, ~A, C=3'", {"B": "2", "C": "3"}), ("'A, C=3'", {"A": "1", "C": "3"})],
)
def test_env_chooses_the_variables(translate, monkeypatch, value, expected):
    monkeypatch.setenv("A", "1")
    monkeypatch.setenv("B", "2")
    found = translate(bsub(f"-env {value}")).environment
    assert {name: found[name] for name in "ABC" if name in found} == expected


@pytest.mark.parametrize(
    ("line", "letters"), [("-B -N", "abeo"), ("-Ne", "afo"), ("-o log", ""), ("-r", "aeo")]
)
def test_mail_is_sent_when_lsf_would_send_it(translate, line, letters):
    assert translate(bsub(f"-u a@b.org {line}")).dialect["mail_on"] == letters
