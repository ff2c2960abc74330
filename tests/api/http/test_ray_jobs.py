"""Ray's own client and commands against rota's HTTP server."""

import io
import json
import os
import signal
import socket
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
import ray
from packaging.version import Version
from ray.exceptions import AuthenticationError
from ray.job_submission import JobSubmissionClient

from tests.support.programs import needs
from tests.support.waiting import until
from tests.support.web import call

DRIVER = """
import os, ray, helper
ray.init()
look = ray.remote(lambda: (open("data").read(), os.environ["WORD"]))
print("found", *ray.get(look.remote()), helper.NAME, ray.cluster_resources()["CPU"])
"""


def client_of(cluster, token=None):
    headers = {"Authorization": f"Bearer {token or cluster.api.token()}"}
    return JobSubmissionClient(cluster.api.status()["web_url"], headers=headers)


def zipped(name, content=b""):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr(name, content)
    return buffer.getvalue()


def tarred(files, packing="gz"):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=f"w:{packing}") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(text), 0o755
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


def write_project():
    for name, text in {
        "app/driver.py": DRIVER,
        "app/data": "data",
        "helper/__init__.py": "NAME = 'helper'",
    }.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    return {"working_dir": "app", "py_modules": ["helper"], "env_vars": {"WORD": "word"}}


def test_a_submission_queues_with_its_metadata_and_can_be_listed_stopped_and_deleted(cluster):
    cluster.api.submit("sleep 600", cpus=4)
    client, metadata = (
        client_of(cluster),
        {"project": "p", "priority": "-5", "time": "1h", "own": "x"},
    )
    name = client.submit_job(
        entrypoint="python a.py", submission_id="mine", metadata=metadata, entrypoint_num_cpus=0.5
    )
    info = client.get_job_info(name)
    record = cluster.api.job(info.job_id).record()
    assert (info.status, info.metadata, "CPU" in info.message) == ("PENDING", metadata, True)
    assert (record.name, record.project, record.priority, record.time_limit, record.cpus) == (
        "mine",
        "p",
        -5,
        3600,
        0.5,
    )
    assert (client.get_job_logs(name), client.list_jobs()[-1]) == ("", info)

    for attempt, told in {
        lambda: client.submit_job(entrypoint="true", submission_id="mine"): "already exists",
        lambda: client.submit_job(entrypoint="true", metadata={"queue": "odd"}): 'queue "odd"',
        lambda: client.submit_job(entrypoint="true", metadata={"priority": "high"}): "priority",
        lambda: client.submit_job(entrypoint="true", entrypoint_num_gpus=9): "no host could",
        lambda: client.delete_job(name): "has not ended",
    }.items():
        with pytest.raises(RuntimeError, match=f"status code 400: .*{told}"):
            attempt()

    cluster.kill("gateway")
    until(lambda: cluster.pids("gateway"))
    assert (client.stop_job(name), client.stop_job(name)) == (True, False)
    assert (client.get_job_status(name), client.delete_job(name)) == ("STOPPED", True)
    with pytest.raises(RuntimeError, match="404"):
        client.get_job_info(name)


def test_a_missing_or_revoked_token_is_refused_as_rays_client_expects(cluster):
    token = cluster.rota("token").stdout.strip()
    client = client_of(cluster, token)
    assert cluster.api.token() == token
    with pytest.raises(AuthenticationError):
        JobSubmissionClient(cluster.api.status()["web_url"], headers={"Authorization": ""})
    cluster.rota("token", "--revoke")
    with pytest.raises(AuthenticationError, match="revoked"):
        client.list_jobs()
    assert cluster.api.token() != token


def test_bad_uploads_and_requests_are_refused(cluster, configure):
    configure("web: {max_upload: 1M}")
    for name, body, status, told in [
        ("a.zip", zipped("big", bytes(2 << 20)), 413, "the limit is 1M"),
        ("a.zip", zipped("../up"), 400, "leads out of its folder"),
        ("a.zip", zipped("/root"), 400, "leads out of its folder"),
        ("a.zip", b"text", 400, "not a zip file"),
        ("a.tar.gz", tarred({"../up": ""}), 400, "leads out of its folder"),
        ("a.tar.xz", tarred({"a": "text"}, "xz")[:-20], 400, "not a whole tar file"),
        ("..%2Fa.zip", zipped("a"), 400, "not the name of"),
    ]:
        answer = call(cluster, "PUT", f"/api/packages/gcs/{name}", body)
        assert (answer[0], told in answer[1]) == (status, True), answer
    assert call(cluster, "GET", "/api/packages/gcs/a.zip")[0] == 404

    for fields, told in [
        ({}, "entrypoint: Field required"),
        ({"entrypoint": "a\0"}, "NUL"),
        ({"entrypoint": "a", "runtime_env": {"working_dir": "gcs://a.zip"}}, "not been uploaded"),
        ({"entrypoint": "a", "runtime_env": {"working_dir": "/etc"}}, "a path on the client"),
    ]:
        answer = call(cluster, "POST", "/api/jobs/", json.dumps(fields).encode())
        assert (answer[0], told in answer[1]) == (400, True), answer


def test_the_server_is_on_loopback_and_moves_when_the_settings_say(cluster, configure):
    assert cluster.api.status()["web_url"].startswith("http://127.0.0.1:")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        configure(f"web: {{port: {port}}}")
        status = cluster.api.status()
        assert (status["web_url"], "cannot start" in status["problems"][0]) == (None, True)
    configure(f"web: {{port: {port}}}")
    assert client_of(cluster).get_address() == f"http://127.0.0.1:{port}"


@needs("openssl")
def test_the_server_speaks_tls_with_the_sites_certificate(cluster, configure):
    line = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out certificate -subj /CN=rota"
    subprocess.run([*line.split(), "-addext", "subjectAltName=IP:127.0.0.1"], check=True)
    here = Path.cwd()
    configure(f"web: {{certificate: {here}/certificate, private_key: {here}/key}}")
    url, headers = (
        cluster.api.status()["web_url"],
        {"Authorization": f"Bearer {cluster.api.token()}"},
    )
    assert url.startswith("https://")
    assert JobSubmissionClient(url, headers=headers, verify="certificate").get_version() == "4"


@pytest.mark.slow
def test_rays_commands_run_a_program_with_its_working_folder(cluster):
    variables = cluster.rota("token", "--env").stdout

    def ray(line, status=0):
        program = Path(sys.executable).with_name("ray")
        done = subprocess.run(
            f"{variables}\n{program} job {line} 2>&1", shell=True, stdout=subprocess.PIPE, text=True
        )
        assert done.returncode == status, done.stdout
        return done.stdout

    earlier = len(client_of(cluster).list_jobs())
    Path("env.json").write_text(json.dumps(write_project()))
    submit = "submit --runtime-env env.json --entrypoint-num-cpus 2 --submission-id"
    assert "found data word helper 2.0" in ray(f"{submit} first -- python driver.py")
    assert "found data word helper 2.0" in ray("logs first")
    assert "succeeded" in ray("status first")
    assert "exited with status 3" in ray("submit -- exit 3", status=1)

    ray("submit --no-wait --submission-id long -- sleep 600")
    assert "was stopped" in ray("stop long")
    assert ray("list").count("JobDetails(") == earlier + 3


@pytest.mark.slow
def test_a_runtime_env_is_taken_at_submission_with_its_packages(cluster):
    with zipfile.ZipFile(wheel := Path("tiny-1-py3-none-any.whl").absolute(), "w") as archive:
        archive.writestr("tiny.py", "NAME = 'from pip'")
        archive.writestr(
            "tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n"
        )
        archive.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("tiny-1.dist-info/RECORD", "")
    Path("requirements.txt").write_text(f"--no-index\n{wheel}\n")
    runtime_env = write_project() | {"pip": "requirements.txt", "excludes": ["*.big"]}
    Path("app/left.big").touch()
    Path("app/driver.py").write_text(
        DRIVER + "import tiny; print(tiny.NAME, *sorted(os.listdir()))"
    )
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    job = cluster.api.submit(
        ["python", "driver.py"], ray=True, runtime_env=runtime_env, env=path, hold=True
    )
    Path("app/data").write_text("edited")
    job.release()
    assert job.wait().state == "succeeded", job.logs()
    assert job.logs().splitlines()[-2:] == ["found data word helper 1.0", "from pip data driver.py"]

    broken = cluster.api.submit(
        "true", ray=True, runtime_env={"pip": ["--no-index", "absent"]}, env=path
    )
    assert (broken.wait().reason, "absent" in broken.record().message) == ("ray_failed", True)


@pytest.mark.slow
def test_a_function_can_use_ray_and_a_job_fails_with_its_ray(cluster):
    def look():
        import ray

        return ray.get(ray.remote(lambda: Path("data").read_text()).remote())

    assert cluster.api.submit(look, ray=True, runtime_env=write_project()).result() == "data"

    job = cluster.api.submit(
        [sys.executable, "-c", "import time; print(1); time.sleep(600)"], ray=True
    )
    until(job.logs)
    (family,) = job.record().families
    (raylet,) = (
        each for each in family["processes"] if each["command"].split()[0].endswith("/raylet")
    )
    os.kill(raylet["pid"], signal.SIGKILL)
    assert job.wait().reason == "ray_failed"


@pytest.mark.slow
@pytest.mark.skipif(Version(ray.__version__) < Version("2.60"), reason="its client refuses them")
def test_a_tar_file_is_a_working_folder_and_what_is_written_there_is_kept(cluster):
    files = {"run.sh": "#!/bin/sh\ncat venv/data > result\n", "venv/data": "words"}
    Path("app.tar.gz").write_bytes(tarred(files))
    client = client_of(cluster)
    name = client.submit_job(entrypoint="./run.sh", runtime_env={"working_dir": "app.tar.gz"})
    job = cluster.api.job(client.get_job_info(name).job_id)
    assert job.wait().state == "succeeded", job.logs()

    kept = cluster.users_home / f".rota/ray-jobs/rota-{job.id}.files"
    assert {path.name: path.read_text() for path in kept.iterdir()} == {"result": "words"}
    assert str(kept) in cluster.rota("show", job.id).stdout


@pytest.mark.slow
def test_the_logs_are_whole_however_long_and_say_if_they_cannot_be_read(cluster):
    client = client_of(cluster)
    name = client.submit_job(entrypoint="""echo first; yes 'é"' | head -n 9000000; echo last""")
    job = client.get_job_info(name).job_id
    cluster.api.wait([job])
    logs = client.get_job_logs(name)
    assert (logs[:6], logs.count('é"\n'), logs[-5:]) == ("first\n", 9000000, "last\n")

    (log,) = cluster.users_home.glob(f".rota/ray-jobs/{job}-*.out")
    log.unlink()
    assert f"cannot read {log}" in client.get_job_logs(name)
