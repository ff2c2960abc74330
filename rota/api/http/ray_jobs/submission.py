"""Checks a submission to Ray's Jobs API, and turns it into the options of a job."""

import math
from typing import Annotated, Any

from pydantic import Field, ValidationError

from rota.model.errors import Invalid
from rota.model.units import MILLI, Cpus, from_milli
from rota.protocol.field_types import Model
from rota.protocol.options.table import OPTIONS

_Id = Annotated[str, Field(pattern=r"^[^/\x00-\x1f]{1,256}$")]
_Amount = Annotated[float, Field(ge=0, lt=2**62)]

_FROM_METADATA = (
    "name", "queue", "project", "priority", "cpus", "gpus", "gpu_memory", "memory", "time",
    "hosts", "retries",
)  # fmt: skip


class RaySubmission(Model):
    entrypoint: Annotated[str, Field(min_length=1)]
    submission_id: _Id | None = None
    job_id: _Id | None = None  # Ray's older name for `submission_id`
    runtime_env: dict[str, Any] | None = None
    metadata: dict[str, str] | None = None
    entrypoint_num_cpus: _Amount | None = None
    entrypoint_num_gpus: _Amount | None = None
    entrypoint_memory: _Amount | None = None
    entrypoint_resources: dict[str, _Amount] | None = None
    entrypoint_label_selector: dict[str, str] | None = None

    @classmethod
    def read(cls, body: bytes) -> "RaySubmission":
        try:
            return cls.model_validate_json(body)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"])) or "the request"
            raise Invalid(f"{place}: {first['msg']}") from None

    def without_id(self) -> bytes:
        return self.model_dump_json(exclude={"submission_id", "job_id"}).encode()

    def options(self, usual_cpus: int) -> dict[str, Any]:
        """The resources that Ray would reserve for the entrypoint become the whole job's."""
        given = {
            "name": self.submission_id or self.job_id or _name_in(self.entrypoint),
            "cpus": _in_thousandths(self.entrypoint_num_cpus or usual_cpus),
            "gpus": self.entrypoint_num_gpus,
            "memory": int(self.entrypoint_memory or 0),
        }
        options = {name: value for name, value in given.items() if value}
        for key, text in (self.metadata or {}).items():
            try:
                if key in _FROM_METADATA:
                    options[key] = OPTIONS[key].read(text)
            except Invalid as error:
                raise Invalid(f"metadata: {key}: {error}") from None
        return options


def _in_thousandths(cpus: float) -> Cpus:
    """Rounds up, since Ray has finer amounts than rota."""
    return from_milli(max(math.ceil(round(cpus * MILLI, 6)), 1))


def _name_in(entrypoint: str) -> str:
    names = (word.rpartition("/")[2] for word in entrypoint.split())
    programs = (name for name in names if name[:1].isalnum() and not name.startswith("python"))
    return next(programs, "ray")[:64]
