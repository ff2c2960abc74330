"""Grid Engine's own names beside rota's. Importing reads them one way, and showing the other."""

from collections import namedtuple

Complex = namedtuple("Complex", "shortcut type relation")  # `typing` is slow to import


def _complexes(kind: str, relation: str, names: str) -> dict[str, Complex]:
    parts = (word.partition("/") for word in names.split())
    return {name: Complex(shortcut or name, kind, relation) for name, _, shortcut in parts}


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
    "INT": "number",
    "DOUBLE": "number",
    "MEMORY": "size",
    "TIME": "time",
    "BOOL": "flag",
    "STRING": "string",
    "CSTRING": "string",
    "RESTRING": "string",
    "HOST": "string",
}

# The quotas that stand for `slots` among the complex_values of hosts, and of `global`.
HOST_SLOTS, CLUSTER_SLOTS = "slots_of_hosts", "slots_of_cluster"

FILTERS = {
    "users": "users",
    "projects": "projects",
    "parallel_environments": "pes",
    "queues": "queues",
    "hosts": "hosts",
}
ALLOCATIONS = {"one_host": "$pe_slots", "fill_up": "$fill_up", "round_robin": "$round_robin"}
SLOT_SEARCHES = {"auto": "auto", "upward": "least", "downward": "highest", "bisection": "bin"}
SPECIAL_LISTS = {"arusers": "reservation_users", "deadlineusers": "deadline_users"}
RESERVED_USAGE = "SHARETREE_RESERVED_USAGE"

# What Grid Engine puts into a prolog's line, and how a shell in the job's environment gets it.
SCRIPT_VARIABLES = {
    "host": '"$HOSTNAME"',
    "job_owner": '"$USER"',
    "job_id": '"$JOB_ID"',
    "job_name": '"$JOB_NAME"',
    "ja_task_id": '"$SGE_TASK_ID"',
    "queue": '"$QUEUE"',
}

# The scheduler's plain numbers, and where rota has them.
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
