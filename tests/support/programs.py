"""Tests of other programs skip where those are missing."""

import shlex
import shutil
import subprocess

import pytest
import yaml

from tests.support.machines import PROJECT

EXAMPLES = PROJECT / "examples" / "kinds"


def needs(*programs):
    lacking = [each for each in programs if shutil.which(each) is None]
    skip = pytest.mark.skipif(bool(lacking), reason=f"needs {', '.join(lacking)}")
    return lambda test: pytest.mark.slow(skip(test))


def shell_only_root(root, *others):
    """Fills a folder with /bin/sh, some other programs and their libraries, for a container."""
    programs = ["/bin/sh", *others]
    words = subprocess.check_output(["ldd", *programs], text=True).split()
    for path in {*programs, *(word.rstrip(":") for word in words if word.startswith("/"))}:
        (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, root / path[1:])
    return root


def podman_wrapper(first="true"):
    """The example's command, for a folder as the image. `first` runs among its private mounts."""
    wrapper = yaml.safe_load((EXAMPLES / "rota.yaml").read_text())["execution"]["container"]
    own = "podman --runtime crun --root {scratch}/p --runroot {scratch}/r --storage-driver vfs"
    wrapper = wrapper.replace("podman", own).replace("{image}", "--ulimit host --rootfs {image}")
    # crun refuses a machine with both versions of cgroups, so one is hidden from it.
    line = f'umount -q /sys/fs/cgroup/unified; {first} && exec "$@"'
    return f"unshare -m sh -c '{line}' sh {wrapper}"


def run_line(line, status=0, stdin=""):
    """Runs a command line, split as a shell would but with nothing expanded."""
    done = subprocess.run(shlex.split(line), input=stdin, capture_output=True, text=True)
    assert "Traceback" not in done.stderr, done.stderr
    assert status is None or done.returncode == status, done
    return done
