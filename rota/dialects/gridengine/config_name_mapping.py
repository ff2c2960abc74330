"""Maps between the names in Grid Engine's configuration and rota's, for the importer and qconf."""

from collections import namedtuple

# A complex is Grid Engine's word for a resource. `typing.NamedTuple` would be slow to import.
Complex = namedtuple("Complex", "shortcut type relation")


def _complexes(kind: str, relation: str, names: str) -> dict[str, Complex]:
    parts = (word.partition("/") for word in names.split())
    return {name: Complex(shortcut or name, kind, relation) for name, _, shortcut in parts}


# Every cell has these complexes. Each is written as its name, or as name/shortcut.
COMPLEXES = {
    **_complexes("STRING", "==", "arch/a calendar/c qname/q tmpdir/tmp"),
    **_complexes("STRING", "==", "m_topology/topo m_topology_inuse/utopo"),
    **_complexes("HOST", "==", "hostname/h"),
    **_complexes("BOOL", "==", "display_win_gui/dwg rerun/re"),
    **_complexes("INT", "==", "num_proc/p seq_no/seq"),
    **_complexes("INT", "<=", "slots/s m_core/core m_socket/socket m_thread/thread"),
    **_complexes("DOUBLE", ">=", "cpu load_avg/la load_long/ll load_medium/lm load_short/ls"),
    **_complexes("DOUBLE", ">=", "np_load_avg/nla np_load_long/nll"),
    **_complexes("DOUBLE", ">=", "np_load_medium/nlm np_load_short/nls"),
    **_complexes("TIME", "<=", "h_cpu h_rt s_cpu s_rt min_cpu_interval/mci"),
    **_complexes("MEMORY", "<=", "h_core h_data h_fsize h_rss h_stack h_vmem"),
    **_complexes("MEMORY", "<=", "s_core s_data s_fsize s_rss s_stack s_vmem"),
    **_complexes("MEMORY", "<=", "mem_free/mf mem_total/mt swap_free/sf swap_total/st"),
    **_complexes("MEMORY", "<=", "virtual_free/vf virtual_total/vt"),
    **_complexes("MEMORY", ">=", "mem_used/mu swap_used/su virtual_used/vu"),
    **_complexes("MEMORY", ">=", "swap_rate/sr swap_rsvd/srsv"),
}
TYPES = {
    **dict.fromkeys(("INT", "DOUBLE"), "number"),
    "MEMORY": "size",
    "TIME": "time",
    "BOOL": "flag",
    **dict.fromkeys(("STRING", "CSTRING", "RESTRING", "HOST"), "string"),
}

# The importer turns `slots` in the complex_values of hosts, and of `global`, into these quotas.
HOST_SLOTS, CLUSTER_SLOTS = "slots_of_hosts", "slots_of_cluster"
RESERVED_USAGE = "SHARETREE_RESERVED_USAGE"  # a flag in execd_params

# These three map rota's words to Grid Engine's.
QUOTA_FILTERS = {
    "users": "users",
    "projects": "projects",
    "parallel_environments": "pes",
    "queues": "queues",
    "hosts": "hosts",
}
ALLOCATIONS = {"one_host": "$pe_slots", "fill_up": "$fill_up", "round_robin": "$round_robin"}
SLOT_SEARCHES = {"auto": "auto", "upward": "least", "downward": "highest", "bisection": "bin"}

# The rest map Grid Engine's words to rota's.
SPECIAL_LISTS = {"arusers": "reservation_users", "deadlineusers": "deadline_users"}
CHECKPOINT_OCCASIONS = {"x": "suspend", "s": "drain", "r": "loss"}
CHECKPOINT_COMMANDS = {
    "ckpt_command": "command",
    "migr_command": "migrate_command",
    "restart_command": "restart_command",
    "clean_command": "clean_command",
}

# Grid Engine fills these into a prolog's command line. In rota, the job's shell expands them.
SCRIPT_VARIABLES = {
    "host": '"$HOSTNAME"',
    "job_owner": '"$USER"',
    "job_id": '"$JOB_ID"',
    "job_name": '"$JOB_NAME"',
    "ja_task_id": '"$SGE_TASK_ID"',
    "queue": '"$QUEUE"',
}

# Each of these numbers of `qconf -ssconf` is at this path in rota.yaml.
WEIGHTS = {
    "compensation_factor": ("shares", "compensation_factor"),
    "weight_user": ("tickets", "functional_weights", "user"),
    "weight_project": ("tickets", "functional_weights", "project"),
    "weight_department": ("tickets", "functional_weights", "department"),
    "weight_job": ("tickets", "functional_weights", "job"),
    "weight_tickets_functional": ("tickets", "functional"),
    "weight_tickets_share": ("tickets", "share_tree"),
    "weight_ticket": ("order", "weights", "tickets"),
    "weight_waiting_time": ("urgency", "waiting_time"),
    "weight_deadline": ("urgency", "deadline"),
    "weight_urgency": ("order", "weights", "urgency"),
    "weight_priority": ("order", "weights", "priority"),
}
