"""Builds the records of `scontrol show` for nodes, partitions, reservations and the settings."""

import time

from rota.dialects.slurm import CLUSTER_NAME, VERSION, Fields, host_lists
from rota.dialects.slurm.errors import CommandError
from rota.dialects.slurm.options.values import LARGEST_TASK_ID
from rota.dialects.slurm.output import nodes as cluster
from rota.dialects.slurm.output.format_strings import natural_key
from rota.dialects.slurm.output.job_rows import MIN_JOB_AGE
from rota.dialects.slurm.output.node_fields import allowed
from rota.dialects.slurm.output.nodes import Node, Partition
from rota.dialects.slurm.output.units import NULL, duration, moment, tres
from rota.dialects.slurm.reservations import fetch as fetch_reservations
from rota.dialects.slurm.reservations import hosts_of
from rota.protocol.connection import GatewayClient

Records = list[list[str]]

_MACHINES = {"lx-amd64": "x86_64", "lx-arm64": "aarch64"}


def _not_found(kind: str, name: str) -> CommandError:
    return CommandError(f"{kind} {name} not found", is_verbatim=True)


def nodes(gateway: GatewayClient, names: str | None, is_detailed: bool) -> Records:
    all_nodes, all_partitions = cluster.fetch(gateway)
    by_name = {node.name: node for node in all_nodes}
    chosen = sorted(by_name, key=natural_key) if names is None else host_lists.expand(names)
    for name in set(chosen) - by_name.keys():
        raise _not_found("Node", name)
    partitions_of: dict[str, list[str]] = {name: [] for name in by_name}
    for partition in all_partitions:
        for node in partition.nodes:
            partitions_of[node.name].append(partition.name)
    return [_node(by_name[name], partitions_of[name], is_detailed) for name in chosen]


def _node(node: Node, partition_names: list[str], is_detailed: bool) -> list[str]:
    host, (used, _, _, cpus) = node.host, node.cpus
    return [
        f"NodeName={node.name} Arch={_MACHINES.get(host['arch'], host['arch'])} CoresPerSocket=1",
        f"CPUAlloc={used} CPUEfctv={cpus} CPUTot={cpus} CPULoad={node.cpu_load}",
        f"AvailableFeatures={node.features}",
        f"ActiveFeatures={node.features}",
        f"Gres={node.gres}",
        f"GresUsed={node.gres_used}" if is_detailed else "",
        f"NodeAddr={host['address']} NodeHostName={node.name} Version={VERSION}",
        f"RealMemory={host['memory'] >> 20} AllocMem={host['memory_used'] >> 20} "
        f"FreeMem={node.free_memory} Sockets={cpus} Boards=1",
        f"State={node.flags} ThreadsPerCore=1 TmpDisk={node.scratch} Weight=1 Owner=N/A",
        f"Partitions={','.join(partition_names)}",
        f"CfgTRES={tres(cpus, host['memory'] >> 20 << 20, None, host['gpus'])}",
        f"AllocTRES={tres(used, host['memory_used'], None, host['gpus_used'])}",
        f"Reason={node.reason}" if node.reason else "",
    ]


def partitions(gateway: GatewayClient, name: str | None, is_detailed: bool) -> Records:
    found = [each for each in cluster.fetch(gateway)[1] if name in (None, each.name)]
    if name is not None and not found:
        raise _not_found("Partition", name)
    settings = cluster.queue_settings(gateway)
    return [_partition(each, settings(each.name)) for each in found]


def _partition(partition: Partition, settings: Fields) -> list[str]:
    queue, hosts = partition.queue, [node.host for node in partition.nodes]
    cpus, gpus = (sum(host[key] for host in hosts) for key in ("cpus", "gpus"))
    memory = sum(host["memory"] >> 20 for host in hosts) << 20
    names = sorted((host["name"] for host in hosts), key=natural_key)
    default, most = ((settings[f"{key}_memory"] or 0) >> 20 for key in ("default", "max"))
    return [
        f"PartitionName={partition.name}",
        f"AllowGroups={allowed(settings['users']) or 'ALL'} "
        f"AllowAccounts={allowed(settings['projects']) or 'ALL'} AllowQos=ALL",
        f"AllocNodes=ALL Default={'YES' if queue['default'] else 'NO'} QoS=N/A",
        f"DefaultTime={duration(settings['default_time'], 'NONE')} Hidden=NO",
        f"MaxNodes=UNLIMITED MaxTime={duration(queue['max_time'])} MinNodes=0 "
        f"MaxCPUsPerNode={settings['slots'] or 'UNLIMITED'}",
        f"Nodes={host_lists.fold(names) or NULL}",
        f"PriorityTier={queue['priority']} RootOnly=NO ReqResv=NO OverSubscribe=NO",
        f"State={'UP' if partition.is_up else 'DOWN'} TotalCPUs={cpus} TotalNodes={len(hosts)}",
        f"DefMemPerNode={default or 'UNLIMITED'} MaxMemPerNode={most or 'UNLIMITED'}",
        f"TRES={tres(cpus, memory, len(hosts), gpus) or NULL}",
    ]


def reservations(gateway: GatewayClient, name: str | None, is_detailed: bool) -> Records:
    found = fetch_reservations(gateway, None if name is None else [name])
    if name is not None and not found:
        raise _not_found("Reservation", name)
    return [_reservation(each) for each in found]


def _reservation(each: Fields) -> list[str]:
    start, end, hosts = each["start"], each["end"], hosts_of(each)
    queues = dict.fromkeys(place.partition("@")[0] for place in each["hosts"])
    return [
        f"ReservationName={each['name']} StartTime={moment(start)} EndTime={moment(end)} "
        f"Duration={duration(end - start)}",
        f"Nodes={host_lists.fold(hosts)} NodeCnt={len(hosts)} CoreCnt={each['cpus']} "
        f"PartitionName={','.join(queues)}",
        f"TRES={tres(each['cpus'], each['memory'], None, each['gpus'])}",
        f"Users={','.join(each['users']) or each['user']} "
        f"State={'ACTIVE' if each['state'] == 'active' else 'INACTIVE'}",
    ]


def licences(gateway: GatewayClient, name: str | None, is_detailed: bool) -> Records:
    """A licence is a consumable resource of the whole cluster."""
    return [
        [
            f"LicenseName={each['resource']}",
            f"Total={each['value']:.15g} Used={each['used']:.15g} "
            f"Free={each['value'] - each['used'] - (each['used_outside'] or 0):.15g}",
        ]
        for each in gateway.query("resources")
        if each["level"] == "cluster" and each["used"] is not None
        if name in (None, each["resource"])
    ]


def configuration(gateway: GatewayClient, name: str | None) -> list[str]:
    """Lists those of Slurm's settings that have a meaning in rota."""
    settings = gateway.query("settings")["values"]
    values = {
        "ClusterName": CLUSTER_NAME,
        "FirstJobId": settings["scheduler"]["first_job_id"],
        "JobAcctGatherFrequency": f"{settings['execution']['sample_interval']:g}",
        "JobRequeue": 0,
        "KillWait": f"{settings['jobs']['kill_grace']:g} sec",
        "MailProg": settings["jobs"]["mailer"] or NULL,
        "MaxArraySize": LARGEST_TASK_ID + 1,
        "MinJobAge": f"{MIN_JOB_AGE} sec",
        "MpiDefault": "none",
        "NEXT_JOB_ID": gateway.query("site_info")["next_job_id"],
        "PriorityDecayHalfLife": duration(settings["shares"]["half_life"]),
        "SchedulerType": "sched/backfill"
        if settings["backfill"]["reservations"]
        else "sched/builtin",
        "SelectType": "select/cons_tres",
        "SelectTypeParameters": "CR_CPU_MEMORY",
        "SLURM_VERSION": VERSION,
        "SlurmdTimeout": f"{settings['scheduler']['host_grace']:g} sec",
    }
    shown = {key: it for key, it in values.items() if name is None or key.lower() == name.lower()}
    if name is not None and not shown:
        raise _not_found("Parameter", name)
    heading = f"Configuration data as of {moment(time.time())}"
    return [heading, *(f"{key:23} = {value}" for key, value in shown.items())]
