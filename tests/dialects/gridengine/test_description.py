import re

from rota.dialects.gridengine.output.job_details import describe_unsubmitted


def test_a_job_that_is_only_verified_has_its_submitter_as_owner():
    assert re.search(r"(?m)^owner: +ada$", describe_unsubmitted({"name": "job.sh", "user": "ada"}))
