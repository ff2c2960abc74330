"""Builds the disk image of the test VM: two kernels of Debian's, systemd, sshd and two users.

The VM has the same release of Debian as this machine, so that it can run this machine's Python.
"""

import hashlib
import platform
import shutil
import subprocess
from pathlib import Path

CACHE = Path(__file__).parents[2] / "build/vm"
# python3 brings the shared libraries that this machine's own Python needs.
PACKAGES = (
    "linux-image-amd64,tiny-initramfs,systemd-sysv,udev,dbus-user-session,libpam-systemd,"
    "user-mode-linux,openssh-server,procps,iproute2,python3,gcc,libc6-dev,faketime,strace"
)
# Most of the kernel's package is drivers for hardware that the VM does not have.
UNWANTED = [
    "path-exclude=/lib/modules/*/kernel/drivers/*/*",
    "path-include=/lib/modules/*/kernel/drivers/virtio/*",
    "path-include=/lib/modules/*/kernel/drivers/*/virtio_*",
    "path-include=/lib/modules/*/kernel/drivers/net/net_failover*",
    "path-exclude=/lib/modules/*/kernel/sound/*",
    "path-exclude=/usr/share/doc/*",
    "path-exclude=/usr/share/locale/*",
]
SET_UP = r"""
mktirfs -m no -M no -o /initrd --include-modules=virtio_pci,virtio_blk,crc32c_generic,ext4 \
    "$(ls /lib/modules)"
ln -s /usr/lib/uml/modules/* /lib/modules
echo vm > /etc/hostname
echo '127.0.0.1 localhost vm' > /etc/hosts
printf '[Match]\nType=ether\n[Network]\nAddress=10.0.2.15/24\n' > /etc/systemd/network/vm.network
systemctl --quiet enable systemd-networkd
systemctl --quiet mask apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer fstrim.timer \
    e2scrub_all.timer e2scrub_reap.service getty.target
echo 'AuthorizedKeysFile /etc/ssh/authorized_keys' > /etc/ssh/sshd_config.d/vm.conf
useradd --create-home --shell /bin/bash ada
useradd --create-home --shell /bin/bash bob
chmod 755 /root
"""


def folder():
    """Returns the folder that has the disk, the kernels and the ssh key, once they are built."""
    return CACHE / hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:12]


def build():
    shutil.rmtree(CACHE, ignore_errors=True)
    (draft := CACHE / "draft").mkdir(parents=True)
    root = draft / "root"

    def run(*words):
        subprocess.run(words, cwd=draft, check=True)

    run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "key")
    release = platform.freedesktop_os_release()["VERSION_CODENAME"]
    options = ["--variant=apt", f"--include={PACKAGES}", *(f"--dpkgopt={x}" for x in UNWANTED)]
    run("mmdebstrap", "--quiet", *options, release, root)
    shutil.copy(draft / "key.pub", root / "etc/ssh/authorized_keys")
    run("chroot", root, "sh", "-ec", SET_UP)
    shutil.move(root / "initrd", draft / "initrd")
    shutil.move(next(root.glob("boot/vmlinuz-*")), draft / "kernel")
    shutil.move(root / "usr/bin/linux.uml", draft)
    run("mke2fs", "-q", "-t", "ext4", "-d", root, "disk", "8G")
    shutil.rmtree(root)
    draft.rename(folder())


if __name__ == "__main__" and not folder().exists():
    build()
