"""Builds a stand-in for NVIDIA's driver libraries, which the real nvidia-ml-py and Ray both load.

    driver = FakeDriver(folder)
    driver.set(card(0), card(1, percent=40, processes={pid: 1 << 30}))
    # Start a keeper or a cluster with `driver.variables` in its environment.

`card(N)` has the UUID `uuid(N)` and the device node /dev/nvidiaN. Its keywords replace the answers
that `nvml.c` gives, and `error(code)` is an answer too.
"""

import subprocess
from pathlib import Path
from uuid import UUID

GIB = 1 << 30
A100 = "NVIDIA A100-SXM4-80GB"


def uuid(number, prefix="GPU"):
    return f"{prefix}-{UUID(int=(0xA0 + number) << 120)}"


def error(code):
    return f"!{code}"


def card(number, **answers):
    identity = {"handle": 1, "uuid": uuid(number), "name": A100, "minor": number, "bus": number + 1}
    return identity | {"percent": 0, "memory": 80 * GIB, "processes": {}} | answers


def mig_instance(number, **answers):
    """Put these in a card's `instances`. As on real ones, there is no utilization."""
    identity = {"handle": 1, "uuid": uuid(number, "MIG"), "name": f"{A100} MIG 1g.10gb"}
    place = {"gpu_instance": number, "compute_instance": 0}
    return identity | place | {"memory": 10 * GIB, "processes": {}} | answers


class FakeDriver:
    def __init__(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        self._answers = folder / "answers"
        self.variables = {"LD_LIBRARY_PATH": str(folder)}
        library, source = folder / "libnvidia-ml.so.1", Path(__file__).with_name("nvml.c")
        words = ["gcc", "-shared", "-fPIC", f'-DANSWERS="{self._answers}"', "-o", library, source]
        subprocess.run(words, check=True)
        (folder / "libcuda.so.1").symlink_to(library)
        self.set()

    def set(self, *cards, fastest_first=(), **driver):
        """The cards are in NVML's order. `driver` may have `init=error(...)` or `hangs=True`."""
        devices = {0: {"init": 0, "count": len(cards)} | driver}
        for place, number in enumerate(fastest_first, 1):
            devices[place] = {"cuda_uuid": UUID(uuid(number).removeprefix("GPU-")).hex}
        for place, answers in enumerate(cards, 1):
            devices[100 * place] = answers = dict(answers)
            if "instances" in answers:
                answers |= {"mig_mode": 1, "most_instances": 7}
                devices |= enumerate(answers.pop("instances"), 100 * place + 1)
        lines = (
            f"\n{device} {query} {_text(query, answers)}"
            for device, answers in devices.items()
            for query in answers
        )
        draft = self._answers.with_suffix(".new")
        draft.write_text("".join(lines))
        draft.chmod(0o644)
        draft.replace(self._answers)


def _text(query, answers):
    answer, processes = answers[query], answers.get("processes")
    if query == "memory" and isinstance(answer, int):
        return f"{answer} {sum(processes.values()) if isinstance(processes, dict) else 0}"
    if isinstance(answer, dict):
        return " ".join([str(len(answer)), *(f"{pid} {value}" for pid, value in answer.items())])
    return answer
