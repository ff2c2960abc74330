"""Runs the manual's examples on real clusters.

Every command and every block of Python or shell runs, unless it is listed in `NOT_RUN`. Each must
exit with 0, print what the page shows, and leave no failed job behind. The tables below name a step
by its first words. `tests/config/test_json_schema.py` checks the blocks of YAML.
"""

import json
import os
import shutil
import textwrap
from pathlib import Path

import pytest

from tests.docs.pages import PROJECT, WRITTEN_PAGES, blocks
from tests.docs.reader import Reader, Step, steps_of
from tests.support.cluster import LiveCluster
from tests.support.waiting import until

SEVERAL_HOSTS = "needs several machines"
NOT_RUN = {
    "pip install": "needs a package index; test_packaging.py installs rota",
    "scripts/": "takes minutes; the suite runs the same code at a smaller size",
    "sudo scripts/": "needs root, and takes minutes",
    "rota start --head": SEVERAL_HOSTS,
    "rota start --join": SEVERAL_HOSTS,
    "rota start --shared": "needs root, and would serve the whole machine",
    "rota run --hosts 2": SEVERAL_HOSTS,
    "rota submit --ray --hosts 4": SEVERAL_HOSTS,
    "rota run --ray --runtime-env": "needs a package index",
    "ssh head01": SEVERAL_HOSTS,
    "rota run --gpus 1 train.py": SEVERAL_HOSTS,
    "rota fetch 12": SEVERAL_HOSTS,
    "rota why 41": "shows a busy cluster of several hosts",
    "rota run --container": "needs an image from a registry",
    "rota submit --vm kernel": "needs a kernel to boot",
    "rota gridengine import > ": "needs a live cell of Grid Engine",
    "sacctmgr dump": "needs a live site of Slurm",
    "SLURM_TIME_FORMAT=%s sacct": "needs a live site of Slurm",
}
# A page is skipped where one of its programs is missing.
NEEDS = {
    "docs/job-types.md": ("mpicc", "javac", "qemu-system-x86_64", "top", "gdb", "make"),
    "docs/remote.md": ("curl",),
}
# These pages show how a cluster starts, so they run without one. All others share one cluster.
STARTS_ITS_OWN_CLUSTER = ("README.md", "docs/administration.md", "docs/slurm.md")
# For each interactive command, the prompt to wait for and the keys to type.
TYPED_INTO = {
    "srun --pty": ("[$#>] ", "exit\n"),
    "rota shell": ("ready> ", "exit\n"),
    "rota run --pty": (">>> ", "exit()\n"),
}

# Shell commands that create the files which a page assumes that its reader has.
GIVEN = {
    "README.md": "touch prepare.py train.py",
    "docs/gridengine.md": """
        echo true > job.sh
        cp -r "$PROJECT"/tests/dialects/gridengine/samples/{qconf,accounting} .
        mv qconf dumps
    """,
    "docs/job-types.md": """
        cp "$PROJECT"/examples/kinds/* .; rota config apply
        export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
        echo true > record-the-broadcast; echo all: > Makefile
        echo 'class App { public static void main(String[] words) {} }' > App.java
        javac App.java; jar cfe app.jar App App.class
    """,
    "docs/jobs.md": """
        mkdir logs bin; ln -s /bin/echo bin/align; PATH=$PWD/bin:$PATH
        echo 'import os, sys' > fit.py  # one task fails, once
        echo 'if sys.argv[2::2] == ["0.1", "64"]: sys.exit(not os.system("mkdir 1"))' >> fit.py
        touch 'a b' c; printf 'a b\\nc\\n' > files.txt
    """,
    "docs/monitoring.md": "rota run --name align false || true",
    "docs/notifications.md": """
        touch fit.py; echo 'jobs: {mailer: true}' > rota.yaml; rota config apply
    """,
    "docs/python-and-ray.md": """
        touch data.csv; cp -r "$PROJECT"/examples .
        echo 'import ray; ray.init()' > examples/ray_program/train.py
    """,
    "docs/scheduling.md": """
        echo true > demo.sh; echo 'groups: {lab: bob}' > rota.yaml; rota config apply
        rota run sleep 1
    """,
    "docs/simulator.md": """
        rota run sleep 1; echo 'preset: easy' > new.yaml
        python -c 'import lzma; open(1, "wb").write(lzma.compress(open(0, "rb").read()))' \\
            < "$PROJECT"/rota/simulator/example.swf > log.swf.xz
    """,
    "docs/slurm-import.md": 'cp "$PROJECT"/tests/dialects/slurm/samples/* .',
}

# Steps that need more code around them. The step replaces the word STEP.
AROUND = {
    'curl -s -H "Authorization: Bearer $ROTA_TOKEN': """
        ROTA_TOKEN=$(rota token) ROTA_ADDRESS=$(rota web | cut -d / -f 1-3)
        STEP
    """,
    "rota suspend": """
        until rota logs | grep -q 'from 0'; do sleep 0.5; done
        STEP
        until rota logs | grep -q 'from [1-9]'; do sleep 0.5; done
        rota cancel --mine
    """,
    "rota charge": """
        sleep 60 > /dev/null 2>&1 & echo $! > qemu.pid
        while read -r line; do rota run --shell "$line"; done <<'END'
        STEP
        END
        kill $!
    """,
    "job = cluster.submit(train": """
        import rota
        cluster, data, train = rota.connect(), 4, lambda data, epochs: data * epochs
        STEP
        assert model == 40
    """,
    "with cluster.executor(cpus=2": """
        import concurrent.futures, rota
        cluster, simulate = rota.connect(), abs
        STEP
        assert futures[-1].result() == 9999
    """,
    "from ray.job_submission": """
        import rota
        web_url, token = rota.connect().status()["web_url"], rota.connect().token()
        STEP
        assert [job.status for job in client.list_jobs()] == ["SUCCEEDED"]
    """,
    "import rota\n\n\ndef check(": """
        STEP
        if __name__ == "__main__":
            import os, pytest
            open("rota.yaml", "w").write(f"jobs: {{submit_hook: '{__file__}:check'}}")
            assert os.system("rota config apply") == 0
            assert rota.connect().submit("true").wait().time_limit == 3600
            with pytest.raises(rota.Refused, match="need a --project"):
                rota.connect().submit("true", gpus=1)
    """,
    "def response_ratio": """
        from rota import QueuedJob
        STEP
        job = QueuedJob(*[1] * len(QueuedJob._fields))
        assert response_ratio(job) < response_ratio(job._replace(cpus=2))
    """,
}


def entry_for(step, table):
    return next((table[start] for start in table if step.text.startswith(start)), None)


def steps_in(block):
    return [] if block.file or block.language in ("yaml", "diff", "") else steps_of(block)


def runnable_steps(page):
    steps = (step for block in blocks(page) for step in steps_in(block))
    return [step for step in steps if not entry_for(step, NOT_RUN)]


@pytest.fixture(scope="module")
def _large_cluster(tmp_path_factory):
    cluster = LiveCluster(tmp_path_factory.mktemp("manual") / "cluster")
    cluster.rota("start", "--cpus", 32, "--gpus", 8, "--memory", "64G")
    yield cluster
    cluster.close()


@pytest.fixture
def reader(page, request, tmp_path):
    variables = {"PROJECT": str(PROJECT), "XDG_STATE_HOME": str(tmp_path / "state")}
    if page in STARTS_ITS_OWN_CLUSTER:
        reader = Reader(tmp_path, variables)
        yield reader
        reader.run("rota stop --kill || true", page)
    else:
        cluster = request.getfixturevalue("_large_cluster")
        yield Reader(tmp_path, variables | cluster.env)
        cluster.rota("cancel", "--mine", status=None)
        cluster.rota("config", "apply", os.devnull)


def jobs_of(reader):
    listed, _ = reader.run("rota jobs --all --json", "the jobs")
    return json.loads(listed)


def follow(reader, step):
    if around := entry_for(step, AROUND):
        step = step._replace(text=textwrap.dedent(around).replace("STEP", step.text.rstrip()))
    if conversation := entry_for(step, TYPED_INTO):
        reader.converse(step, *conversation)
    elif step.language == "python":
        reader.run_python(step.text, step.place)
    else:
        reader.type(step)


def pages_with_examples():
    """The pages that share a cluster form one xdist group, so that only one worker starts it."""
    sharing = pytest.mark.xdist_group("manual")
    return [
        pytest.param(page, marks=() if page in STARTS_ITS_OWN_CLUSTER else sharing)
        for page in WRITTEN_PAGES
        if runnable_steps(page)
    ]


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("page", pages_with_examples())
def test_a_pages_examples_do_what_it_says(page, reader):
    if lacking := [each for each in NEEDS.get(page, ()) if shutil.which(each) is None]:
        pytest.skip(f"needs {', '.join(lacking)}")
    reader.run(GIVEN.get(page, "true"), page)
    earlier = {job["id"] for job in jobs_of(reader)} if "ROTA_HOME" in reader.variables else ()

    runnable = runnable_steps(page)
    for block in blocks(page):
        if block.file:
            Path(block.file).write_text(block.text)
        for step in steps_in(block):
            if step in runnable:
                follow(reader, step)

    def states():
        return {job["id"]: job["state"] for job in jobs_of(reader) if job["id"] not in earlier}

    until(lambda: not {"pending", "running"} & set(states().values()), timeout=120, pause=0.5)
    assert not {"failed", "error"} & set(states().values()), states()


def test_every_block_is_of_a_kind_that_is_checked():
    known = ("console", "diff", "python", "sh", "yaml")
    others = [b.place for page in WRITTEN_PAGES for b in blocks(page) if b.language not in known]
    assert [place.partition(":")[0] for place in others] == ["docs/architecture.md"]  # its diagram


def test_every_diff_fits_the_code_as_it_is():
    diffs = [each for page in WRITTEN_PAGES for each in blocks(page) if each.language == "diff"]
    files = [part.splitlines() for each in diffs for part in each.text.split("+++ ")[1:]]
    assert files
    for path, *lines in files:
        context = {line[1:] for line in lines if line.startswith(" ")}
        assert context <= set((PROJECT / path).read_text().splitlines()), path


def test_every_step_that_is_named_here_is_in_the_manual():
    texts = [s.text for page in WRITTEN_PAGES for block in blocks(page) for s in steps_in(block)]
    named = [*NOT_RUN, *TYPED_INTO, *AROUND]
    assert [start for start in named if not any(text.startswith(start) for text in texts)] == []


@pytest.mark.parametrize("step", [("false | cat", ""), ("false && true", ""), ("echo 49", "4\n")])
def test_a_step_that_fails_or_prints_something_else_is_noticed(step, tmp_path):
    with pytest.raises(AssertionError, match="page:1"):
        Reader(tmp_path, {}).type(Step("page:1", "console", *step))
