"""Where the files are kept that a `--ray` job writes in Ray's working folder."""

HTTP_JOBS = ".rota/ray-jobs"  # in the user's home folder, for the jobs of Ray's Jobs API


def kept_name(*, is_array: bool, is_over_http: bool = False, is_first_host: bool = True) -> str:
    """It is relative to the job's folder, and has the placeholders of an output file."""
    name = "rota-{job}" + ".{task}" * is_array + ".{host}" * (not is_first_host) + ".files"
    return f"{HTTP_JOBS}/{name}" if is_over_http else name
