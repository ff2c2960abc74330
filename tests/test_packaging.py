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


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_rota_runs_the_demo(source, tmp_path):
    copy = tmp_path / "copy"
    shutil.copytree(CHECKOUT, copy, symlinks=True, ignore=shutil.ignore_patterns(".*", "build"))
    if source == "git":
        git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.org"]
        for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "all"]):
            subprocess.run([*git, *words], check=True)
        requirement = f"git+file://{copy}"
    else:
        subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", "wheels", copy], check=True)
        (requirement,) = Path("wheels").iterdir()

    # The new environment borrows the dependencies of this one, but not its .pth files.
    venv.create("env")
    (packages,) = Path("env").glob("lib/python*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    install = ["--python", "env/bin/python", "install", "--ignore-installed", *OFFLINE]
    subprocess.run([*PIP, *install, requirement], check=True)
    shutil.rmtree(copy)

    assert {path.name for path in packages.iterdir() if "." not in path.name} == {"rota"}
    assert (packages / "rota/py.typed").exists()
    environment = os.environ | {"ROTA": os.path.abspath("env/bin/rota")}
    demo = subprocess.check_output([CHECKOUT / "scripts/demo"], env=environment, text=True)
    assert "files compressed and verified" in demo
    assert "48 succeeded" in demo
