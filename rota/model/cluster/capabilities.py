"""Lists the capabilities that a host can have, such as Java. Jobs request them as resources."""

from typing import NamedTuple

Capabilities = dict[str, float | str | bool]


class Capability(NamedTuple):
    type: str
    class_ad: str  # HTCondor's name for it, where it has one


CAPABILITIES = {
    "rota_version": Capability("string", "RotaVersion"),
    "has_file_transfer": Capability("flag", "HasFileTransfer"),
    "transfer_schemes": Capability("list", "HasFileTransferPluginMethods"),
    "has_encryption": Capability("flag", "HasPerFileEncryption"),
    "has_reconnect": Capability("flag", "HasReconnect"),
    "has_mpi": Capability("flag", "HasMPI"),
    "has_tool_daemons": Capability("flag", "HasTDP"),
    "has_deferral": Capability("flag", "HasJobDeferral"),
    "has_local_jobs": Capability("flag", "HasJICLocalConfig"),
    "runs_as_owner": Capability("flag", "RunsAsOwner"),
    "has_cgroups": Capability("flag", "HasCgroups"),
    "has_java": Capability("flag", "HasJava"),
    "java_vendor": Capability("string", "JavaVendor"),
    "java_version": Capability("string", "JavaVersion"),
    "java_specification": Capability("number", "JavaSpecificationVersion"),
    "java_mflops": Capability("number", "JavaMFlops"),
    "has_vm": Capability("flag", "HasVM"),
    "has_kvm": Capability("flag", "VM_HardwareVT"),
}
