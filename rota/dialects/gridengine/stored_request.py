"""Reads the options of `qsub` that are stored with a job."""

import json

from rota.dialects.gridengine import Fields


def qsub_options(job: Fields) -> Fields:
    """Returns no options for a job that came in another way, or that is another user's."""
    is_ours = job["origin"] is not None and job["dialect"] == "gridengine"
    return dict(json.loads(job["origin"])) if is_ours else {}
