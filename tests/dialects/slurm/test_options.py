"""What `#SBATCH` lines ask of rota. This needs no cluster."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rota.client.submit.scripts import Script
from rota.dialects.slurm import file_patterns, host_lists
from rota.dialects.slurm.hooks import script_headers
from rota.dialects.slurm.options import values
from rota.model.errors import Invalid
from rota.protocol.connection import GatewayClient

MEGA = 1 << 20


class Site(GatewayClient):
    """Its largest host has 16 CPUs and 4 GPUs."""

    def query(self, op, numbers=()):
        if op == "find_numbers":
            return [{12: "12", 13: "13", 16: "13.2"}.get(number) for number in numbers]
        types = {"features": "list", "matlab": "number", "scratch_free": "size"}
        return {"most_cpus": 16, "most_gpus": 4, "types": types, "aliases": {}, "has_mailer": True}


def read(header, **native):
    script = Script("job.sh", f"#!/bin/sh\n#SBATCH {header}\ntrue\n".encode())
    return script_headers.read(script, native, "/work", Site(home=None)), script.notes


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("-n 8 -c 2", {"ranks": 8, "rank_cpus": 2, "hosts": None}),
        ("-N 2", {"ranks": 2, "hosts": 2}),
        ("-N 1-4 -n 40", {"ranks": 40, "hosts": 3}),
        ("-n 8 --ntasks-per-node=4", {"ranks": 8, "hosts": 2, "ranks_per_host": 4}),
        ("-n 4 --gres=gpu:a100:4", {"hosts": 1, "gpus": 4, "gpu_type": "a100"}),
        ("--gres=gpu", {"gpus": 1}),
        ("-n 8 --gpus-per-task=1", {"hosts": 2, "gpus": 4}),
        ("-N 2 --gpus=6", {"gpus": 3}),
        ("--gpus=8", {"hosts": 2, "gpus": 4}),
        ("-G 2 --cpus-per-gpu=3 --mem-per-gpu=1G", {"rank_cpus": 6, "memory": 2048 * MEGA}),
        ("--mem-per-cpu=100", {"slot_memory": 100 * MEGA, "memory": None}),
        ("-w n[1-2] -x n3", {"hosts": 2, "host": ["n1", "n2"], "exclude_host": ["n3"]}),
        ("-C 'a|b' -L matlab:2", {"resource": [("features", "a|b"), ("matlab", "2")]}),
        ("-t 0:30 --nice=5000", {"time": 60, "priority": -1023}),
        ("-t 2 --signal=B:USR1@30", {"signal": (10, 30), "signal_to": "command"}),
        ("-a 1-9:2%3", {"array": "1-9:2", "max_running": 3, "stdout": "slurm-{job}_{task}.out"}),
        ("-d afterok:12:16,afternotok:13_1", {"after": ["12", "13.2"], "after_failure": ["13.1"]}),
        ("-d singleton,after:12", {"one_at_a_time": True, "after_start": ["12"]}),
    ],
)
def test_a_header_asks_for_what_it_would_get_from_slurm(header, expected):
    headers, notes = read(header)
    assert ({name: headers.options.get(name) for name in expected}, notes) == (expected, [])


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("--time=soon", 'job.sh:2: Invalid --time specification "soon"'),
        ("--nodez=2", "job.sh:2: unrecognized option '--nodez=2'"),
        ("--me 1G", "is ambiguous"),
        ("-J 'open", "job.sh:2: no closing quotation"),
        ("--deadline=noon", "job.sh:2: --deadline is refused"),
        ("hetjob", "job.sh:2: rota has no heterogeneous jobs"),
        ("-d afterok:12?afterok:13", "a choice of dependencies"),
        ("-d afterok:99", "there is no job 99"),
        ("--gres=gpu:a:1,gpu:b:1", "only one type of GPU"),
        ("--gres=fpga:1", 'no resource "fpga"'),
        ("-N 3 -w n1", "at least as many nodes"),
        ("-w n[1-999999999]", "at most 100,000 hosts"),
        ("-a 1-99999999", "the largest task id"),
        ("--export=NONE,A", "NONE cannot go with"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(header, message):
    with pytest.raises(Invalid) as refusal:
        read(header)
    assert message in str(refusal.value)


def test_options_that_only_tune_share_one_warning_and_a_late_line_gets_its_own():
    _, notes = read("--hint=nomultithread --qos=long\n  #SBATCH -n 2\ntrue\n#SBATCH -n 4")
    assert [note.split(": ")[0] for note in notes] == ["job.sh:3", "job.sh:5", "job.sh"]
    assert notes[2] == "job.sh: --hint, --qos have no effect in rota"


def test_rotas_own_options_replace_the_lines_and_their_variables():
    headers, _ = read("-n 4 -c 2 --mem=1G -J old", cpus=3, memory=MEGA, name="new")
    variables = headers.dialect["variables"]
    assert (variables["SLURM_CPUS_PER_TASK"], variables["SLURM_JOB_NAME"]) == ("3", "new")
    assert not {"SLURM_NTASKS", "SLURM_MEM_PER_NODE"} & variables.keys()
    assert not {"ranks", "rank_cpus"} & headers.options_besides({"cpus": 3}).keys()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2030-01-31", (2030, 1, 31, 0, 0)),
        ("2030-01-31T22:30:00", (2030, 1, 31, 22, 30)),
        ("01/31/30-4:05pm", (2030, 1, 31, 16, 5)),
        ("013130", (2030, 1, 31, 0, 0)),
    ],
)
def test_the_spellings_of_a_time(text, expected):
    assert time.localtime(values.moment(text))[:5] == expected


def test_a_file_pattern_leaves_what_it_does_not_know_and_all_after_a_backslash():
    def name(pattern):
        return file_patterns.for_batch_job(pattern, "a%j", "ada", is_array=True)

    assert name("%x_%4j_%q_%%a") == "a%j_{task_number:04}_%q_%a"
    assert name("\\%j") == "%j"


hosts = st.builds("{}{}".format, st.sampled_from(["n", "a1-b"]), st.text("0129", max_size=3))


@given(st.lists(hosts, max_size=12))
def test_a_folded_host_list_expands_to_the_same_hosts_in_the_same_order(names):
    assert host_lists.expand(host_lists.fold(names)) == names
