"""Lists the options of `sbatch`, `srun` and `salloc`, and what rota does with each.

`syntax_of` explains the form of an entry.
"""

from rota.dialects.slurm.arguments import syntax_of

_HONOURED = {
    "all": """
        account/A= begin/b= chdir/D= comment= constraint/C= cpus-per-gpu= cpus-per-task/c=
        dependency/d= exclude/x= exclusive? gpus/G= gpus-per-node= gpus-per-task= gres= help/h
        job-name/J= kill-on-invalid-dep= licenses/L= mail-type= mail-user= mem= mem-per-cpu=
        mem-per-gpu= mincpus= nice? nodefile/F= nodelist/w= nodes/N= ntasks/n= ntasks-per-gpu=
        ntasks-per-node= partition/p= prefer= quiet/Q reservation= signal= time/t= tmp= usage
        version/V wckey=
    """,
    "sbatch": """
        array/a= error/e= export= hold/H ignore-pbs input/i= no-requeue open-mode= output/o=
        parsable requeue test-only wait/W wrap=
    """,
    "srun": """
        distribution/m= error/e= exact export= immediate/I? input/i= jobid= kill-on-bad-exit/K?
        label/l mpi= open-mode= output/o= overcommit/O overlap pty? relative/r= test-only
        unbuffered/u wait/W=
    """,
    "salloc": "immediate/I? kill-command/K? no-bell no-shell",
}
# A job gives the same result without these, so they are accepted with a warning.
_TUNING = {
    "all": """
        acctg-freq= cluster-constraint= clusters/M= contiguous core-spec/S= cores-per-socket=
        cpu-freq= delay-boot= distribution/m= extra= extra-node-info/B= gpu-bind= gpu-freq=
        gres-flags= hint= mem-bind= network= no-kill/k? ntasks-per-core= ntasks-per-socket=
        oom-kill-step? overcommit/O oversubscribe/s power= priority= profile= qos/q= segment=
        sockets-per-node= spread-job switches= thread-spec= threads-per-core= time-min=
        tres-bind= use-min-nodes verbose/v
    """,
    "sbatch": "get-user-env? propagate? stepmgr wait-all-nodes=",
    "srun": """
        accel-bind= compress? cpu-bind= disable-status/X msg-timeout= preserve-env/E propagate?
        quit-on-interrupt resv-ports? slurmd-debug= threads/T= whole
    """,
    "salloc": "bell wait-all-nodes=",
}
# A job would not do what its owner means without these, so they are refused.
_REFUSED = {
    "all": """
        bb= bbf= container= container-id= container-image= deadline= gid= gpus-per-socket=
        mcs-label= reboot tres-per-task= uid=
    """,
    "sbatch": "batch= export-file=",
    "srun": """
        bcast? bcast-exclude= epilog= het-group= hold/H multi-prog no-allocate/Z prolog=
        send-libs? task-epilog= task-prolog= x11?
    """,
    "salloc": "get-user-env? hold/H x11?",
}
ALIASES = {
    "tasks-per-node": "ntasks-per-node", "workdir": "chdir", "share": "oversubscribe",
    "cluster": "clusters", "cpu_bind": "cpu-bind", "mem_bind": "mem-bind",
}  # fmt: skip

# These are the ends of the names of the variables that give defaults, such as SBATCH_PARTITION.
VARIABLES = {
    "ACCOUNT": "account", "ARRAY_INX": "array", "CONSTRAINT": "constraint", "ERROR": "error",
    "CPUS_PER_GPU": "cpus-per-gpu", "EXCLUSIVE": "exclusive", "EXPORT": "export", "GPUS": "gpus",
    "GPUS_PER_NODE": "gpus-per-node", "GPUS_PER_TASK": "gpus-per-task", "GRES": "gres",
    "IGNORE_PBS": "ignore-pbs", "INPUT": "input", "JOB_NAME": "job-name", "QOS": "qos",
    "MEM_PER_CPU": "mem-per-cpu", "MEM_PER_GPU": "mem-per-gpu", "MEM_PER_NODE": "mem",
    "NO_REQUEUE": "no-requeue", "OPEN_MODE": "open-mode", "OUTPUT": "output", "WAIT": "wait",
    "PARTITION": "partition", "REQUEUE": "requeue", "RESERVATION": "reservation",
    "SIGNAL": "signal", "TIMELIMIT": "time", "WCKEY": "wckey",
}  # fmt: skip


class CommandOptions:
    def __init__(self, command: str) -> None:
        self.honoured, tuning, refused = (
            syntax_of(f"{table['all']} {table[command]}")
            for table in (_HONOURED, _TUNING, _REFUSED)
        )
        self.tuning, self.refused = tuning.keys() - self.honoured.keys(), refused.keys()
        self.syntax = tuning | refused | self.honoured
        self.aliases = {alias: name for alias, name in ALIASES.items() if name in self.syntax}
