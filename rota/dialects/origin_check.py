"""Checks the JSON record that a dialect stores with a job, which is the job's `origin`."""

import json

from pydantic import ValidationError

from rota.protocol.field_types import Model


def check_record(text: str, model: type[Model], command: str) -> None:
    try:
        model.model_validate(json.loads(text))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, ["origin", *first["loc"][:1]]))
        raise ValueError(f"{place[:100]!r} is not as {command} gives it: {first['msg']}") from None
    except (ValueError, RecursionError):
        raise ValueError("'origin' is not JSON") from None
