"""Describes the GPUs of one task, and gives the variables that select them."""

from collections.abc import Sequence

from msgspec import Struct

from rota.node.gpus.devices import Gpu, Vendor


class GpuGrant(Struct, frozen=True):
    vendor: Vendor | None = None  # None on a host where no driver knows the GPUs
    names: tuple[str, ...] = ()  # as the vendor's runtime takes them, which is by UUID if possible
    device_files: tuple[str, ...] = ()

    @classmethod
    def of(cls, vendor: Vendor | None, gpus: Sequence[Gpu]) -> "GpuGrant":
        names = (gpu.uuid if gpu.has_own_uuid else str(gpu.number) for gpu in gpus)
        files = dict.fromkeys(path for gpu in gpus for path in gpu.device_files)
        return cls(vendor, tuple(names), tuple(files))

    @property
    def variables(self) -> dict[str, str]:
        names = ",".join(self.names)
        if self.vendor == "amd":
            # ROCR's variable hides the other cards. HIP's and CUDA's then count what is left.
            numbers = ",".join(map(str, range(len(self.names))))
            relative = dict.fromkeys(("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"), numbers)
            return {"ROCR_VISIBLE_DEVICES": names} | relative
        # With this order, CUDA numbers the cards as NVML and nvidia-smi do.
        order = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} if self.names else {}
        return {"CUDA_VISIBLE_DEVICES": names} | order
