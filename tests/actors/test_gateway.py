import os
import subprocess
import sys

import pytest

import rota
from rota.protocol.connection import Connection, socket_path


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({"op": "dance"}, "dance"),
        ({"op": "show"}, "id: Field required"),
        ({"op": "hosts", "user": "root"}, "user: Extra inputs"),
        ({"op": "hosts", "version": 99}, "version 99"),
    ],
)
def test_a_bad_request_is_refused_and_the_connection_lives_on(cluster, request_, message):
    connection = Connection(cluster.home)
    with pytest.raises(rota.RotaError, match=message):
        connection.request(request_)
    assert connection.request({"op": "hosts"})[0][0]["cpus"] == 4


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to be another user")
def test_the_kernel_says_who_is_calling(cluster):
    path = socket_path(cluster.home)
    code = f"""
import os, socket
os.setuid(65534)
connection = socket.socket(socket.AF_UNIX)
connection.connect({path!r})
print(connection.recv(4096))
"""
    assert (
        "PermissionError"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
    os.chmod(os.path.dirname(path), 0o755)
    os.chmod(path, 0o777)
    try:
        assert "serves only root" in subprocess.check_output(
            [sys.executable, "-c", code], text=True
        )
    finally:
        os.chmod(os.path.dirname(path), 0o700)
