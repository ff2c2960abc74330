"""rota as users get it: from a wheel or a git URL, away from the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]


def install(requirement, folder):
    """The new environment borrows the dependencies of this one, but not its .pth files."""
    venv.create(folder)
    (packages,) = Path(folder).glob("lib/python*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    words = ["--python", f"{folder}/bin/python", "install", "--ignore-installed", "--no-compile"]
    subprocess.run([*PIP, *words, *OFFLINE, requirement], check=True)
    return packages


def contents(packages):
    files = [*packages.glob("rota/**/*"), *packages.glob("rota-*.dist-info/entry_points.txt")]
    return {path.relative_to(packages): path.read_bytes() for path in files if path.is_file()}


@pytest.mark.slow
@pytest.mark.timeout(400)
def test_a_wheel_and_a_git_url_install_the_same_rota_which_runs_the_demo(tmp_path):
    copy = tmp_path / "copy"
    left_out = shutil.ignore_patterns(".*", "build", "__pycache__")
    shutil.copytree(CHECKOUT, copy, symlinks=True, ignore=left_out)
    git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "all"]):
        subprocess.run([*git, *words], check=True)
    subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", "wheels", copy], check=True)
    (wheel,) = Path("wheels").iterdir()
    from_wheel, from_git = install(wheel, "env"), install(f"git+file://{copy}", "git-env")
    shutil.rmtree(copy)

    assert contents(from_wheel) == contents(from_git)
    for packages in (from_wheel, from_git):
        assert {path.name for path in packages.iterdir() if "." not in path.name} == {"rota"}
    assert (from_wheel / "rota/py.typed").exists()
    environment = os.environ | {"ROTA": os.path.abspath("env/bin/rota")}
    demo = subprocess.check_output([CHECKOUT / "scripts/demo"], env=environment, text=True)
    assert "files compressed and verified" in demo
    assert "48 succeeded" in demo
