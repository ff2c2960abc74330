"""Runs the steps of `rota slurm import`, which turn a site's settings into a `rota.yaml`."""

from pathlib import Path

from rota.dialects.importing.yaml_writer import Imported, write
from rota.dialects.slurm.importer import accounts, cluster_settings, partitions
from rota.dialects.slurm.importer.conf_parser import SlurmConf
from rota.dialects.slurm.importer.dump_parser import Dump
from rota.dialects.slurm.importer.nodes import Nodes
from rota.dialects.slurm.importer.priority import import_priority
from rota.dialects.slurm.importer.quotas import import_quotas
from rota.dialects.slurm.importer.resources import import_resources
from rota.dialects.slurm.importer.settings_builder import Draft


def run_import(conf: Path, dump: Path | None = None) -> Imported:
    draft = Draft(SlurmConf(conf), None if dump is None else Dump(dump))
    nodes = Nodes(draft)

    partitions.import_partitions(draft, nodes)
    import_resources(draft, nodes)
    import_priority(draft, nodes)
    cluster_settings.import_cluster(draft)
    if draft.dump is not None:
        accounts.import_accounts(draft, draft.dump)
        import_quotas(draft, draft.dump)
        accounts.report_rest(draft, draft.dump)
    elif draft.enforces_associations:
        why = "without --accounts, every user may submit, under any account and with no quota"
        draft.omit(draft.cluster.take("AccountingStorageEnforce"), why)

    partitions.report_rest(draft)
    nodes.report_rest()
    cluster_settings.report_rest(draft)
    draft.finish_report()
    return write(draft, "Imported from Slurm by `rota slurm import`.")
