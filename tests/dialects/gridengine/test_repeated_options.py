"""An option that is given twice adds up, is refused, or is replaced with a warning."""

from pathlib import Path

import pytest

from rota.dialects.gridengine.options.parser import OptionParser

ALREADY = "option has already been set"


def held(q, options=""):
    return q(f"qsub -terse -h {options} -b y true").stdout.strip().partition(".")[0]


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("-N a", "-N b"),
        ("-o a", "-o b"),
        ("-t 1-2", "-t 1-3"),
        ("-tc 1", "-tc 2"),
        ("-pe smp 1", "-pe mpi 2"),
        ("-p -1", "-p -2"),
        ("-j y", "-j n"),
        ("-cwd", "-wd /tmp"),
        ("-a 203001010000", "-a 203101010000"),
        ("-m a", "-m n"),
        ("-l h_rt=1", "-l h_vmem=1G,h_rt=2"),
        ("-v A=1", "-v A=2"),
        ("-ac a=1", "-ac a=2"),
        ("-sc a=1", "-sc b=2"),
    ],
)
def test_a_value_that_is_replaced_within_one_source_is_named(earlier, later):
    reader = OptionParser()
    reader.parse_words(f"{earlier} {later}".split())
    (note,) = reader.notes
    assert note.endswith(f"{ALREADY}, overriding previous setting ({earlier})")


@pytest.mark.parametrize(
    "line",
    [
        "-N a -N a -V -V -cwd -cwd",
        "-l h_rt=1 -l h_vmem=1G -soft -l h_rt=2",
        "-m a -m b -M a -M b -q a -q b -hold_jid 1 -hold_jid 2 -v A=1 -v B=2",
        "-N a -clear -N b",
    ],
)
def test_options_that_add_up_get_no_warning(line):
    reader = OptionParser()
    reader.parse_words(line.split())
    assert reader.notes == []


def test_qsub_warns_of_a_repeat_but_not_when_a_stronger_source_overrides(q, cluster):
    Path(".sge_request").write_text("-N weakest -l h_rt=1\n")
    Path("job.sh").write_text("#$ -N script -l h_rt=2\n#$ -o first\n#$ -o second\ntrue\n")
    done = q("qsub -terse -h -N line -l h_rt=3 job.sh")
    record = cluster.api.job(done.stdout.strip()).record()
    assert (record.name, record.time_limit) == ("line", 3)
    assert done.stderr == f'qsub: warning: "-o" {ALREADY}, overriding previous setting (-o first)\n'
    assert f'job.sh: "-o" {ALREADY}' in cluster.rota("submit", "--hold", "job.sh").stderr


def test_no_command_drops_a_value_silently(q):
    job = held(q)
    for line, status, told in [
        ("qsub -h -l h=one,hostname=two -b y true", 0, "(-l h=one)"),
        ("qsub -h -l slots=3 -pe smp 2 -b y true", 0, "-l slots has no effect"),
        (f"qalter -p -1 {job} -p -2", 0, "(-p -1)"),
        ("qrsh -cwd -N one -N two true", 0, "(-N one)"),
        ("qrsub -d 60 -d 90 -pe smp 99", 1, "(-d 60)"),
        ("qrsub -a 203001010000 -e 203001010100 -d 60", 1, "does not correspond to duration"),
        ("qselect -l h_rt=1 -l h_rt=2", 0, "(-l h_rt=1)"),
        (f"qresub -h u -h n {job}", 1, f'"-h" {ALREADY}'),
        ("qacct -d 1 -d 2", 1, f'"-d" {ALREADY}'),
    ]:
        assert told in q(line, status=status).stderr


def test_repeated_filters_add_up(q, cluster):
    ended = q("qsub -terse -cwd -sync y -A first -b y true").stdout.split()[0]
    job = held(q, "-t 1-3")
    listed = [line.split()[0] for line in q("qstat -s h -s z -s r").stdout.splitlines()[2:]]
    assert (listed[0], ended in listed) == (job, True)
    assert "jobnumber" in q(f"qacct -j {ended} -A first -A second").stdout

    user = cluster.api.job(job).record().user
    q(f"qalter -u {user} -u daemon -p -7")
    q(f"qalter -h U {job} -t 1 -t 3")
    cluster.api.wait([f"{job}.1", f"{job}.3"])
    assert (cluster.api.job(job).record().priority, cluster.api.job(f"{job}.2").state) == (
        -7,
        "held",
    )
