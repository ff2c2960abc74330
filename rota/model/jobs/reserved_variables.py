"""Lists the environment variables that rota sets in a job, whatever values the submitter had."""

SENT_FOLDER = "ROTA_SENT_FOLDER"  # where a staged task has its files on this host
SENT_FROM = "ROTA_SENT_FROM"  # where the client of a remote job has that folder

_ALWAYS_SET = (
    "ROTA_JOB_ID", "ROTA_QUEUE", "ROTA_CPUS", "ROTA_HOME", "ROTA_HOST", "TMPDIR",
    "CUDA_DEVICE_ORDER", "CUDA_VISIBLE_DEVICES",
)  # fmt: skip

# Only some jobs get variables with these prefixes. No job may inherit them from its submitter.
OPTIONAL_PREFIXES = (
    b"ROTA_TASK_ID", b"ROTA_GPUS", b"ROTA_HOSTS", b"ROTA_HOST_FILE", b"ROTA_SLOTS", b"ROTA_PE",
    b"ROTA_ATTEMPT", b"ROTA_RANK", b"ROTA_CHECKPOINT_DIR", b"ROTA_RESTARTED",
    b"ROTA_SUBMIT_DIR", b"ROTA_SENT_", b"ROTA_FILE_", b"ROTA_SWEEP_", b"ROTA_STEP_",
    b"HIP_VISIBLE_DEVICES", b"ROCR_VISIBLE_DEVICES", b"GPU_DEVICE_ORDINAL",
)  # fmt: skip


def is_reserved(name: str) -> bool:
    return name in _ALWAYS_SET or name.encode(errors="replace").startswith(OPTIONAL_PREFIXES)
