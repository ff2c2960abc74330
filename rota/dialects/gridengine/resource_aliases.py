"""Lists the names that Grid Engine sites commonly give to what rota has built in."""

# A name in `-l` can mean any of these. With `ignored`, a site says that the name has no effect.
MEANINGS = (
    "memory", "soft_memory", "time", "soft_time", "cpu_time", "soft_cpu_time",
    "cpus", "gpus", "gpu_type", "host", "queue", "ignored",
)  # fmt: skip
TYPE_OF_MEANING = {
    **dict.fromkeys(("memory", "soft_memory"), "size"),
    **dict.fromkeys(("time", "soft_time", "cpu_time", "soft_cpu_time"), "time"),
    **dict.fromkeys(("cpus", "gpus"), "number"),
}

_NAMES = {
    "memory": "h_vmem h_data h_rss mem_free mf m_mem_free virtual_free vf vmem mem tmem rmem "
    "ram_free mem_req mem_requested mem_per_core memory",
    "soft_memory": "s_vmem s_data s_rss",
    "time": "h_rt time d_rt walltime",
    "soft_time": "s_rt",
    "cpu_time": "h_cpu ct",
    "soft_cpu_time": "s_cpu",
    "cpus": "slots s",
    "gpus": "gpu gpus ngpus gpu_card cuda",
    "gpu_type": "gpu_type",
    "host": "hostname h",
    "queue": "qname q",
}
RESOURCES = {name: meaning for meaning, names in _NAMES.items() for name in names.split()}
PER_SLOT = frozenset({"h_vmem", "h_data", "s_vmem", "s_data", "mem_per_core"})

# A common name in `-pe` selects the site's first parallel environment with this allocation rule.
_PE_NAMES = {
    "one_host": "smp shared sharedmem shmem openmp omp threaded thread threads multi_thread "
    "parallel_smp pe_slots def_slot local make mpi_onehost",
    "fill_up": "mpi mpich openmpi orte fill",
}
ENVIRONMENTS = {name: rule for rule, names in _PE_NAMES.items() for name in names.split()}
