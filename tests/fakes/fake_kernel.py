"""The parts of sysfs and procfs that the device readers look at."""

from pathlib import Path

from fake_driver import GIB, MIB


def write(path, text):
    """In one step, as the kernel's files change."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(path.name + ".new")
    draft.write_text(f"{text}\n")
    draft.replace(path)


class FakeAmdCard:
    def __init__(self, kernel, number, region):
        self.kernel = kernel
        self.folder = kernel.sys / f"class/drm/card{number}/device"
        self.address = f"0000:{0xc0 + number:02x}:00.0"
        self.gpu_id = 4000 + number
        self.region = region

    def set_used(self, size):
        write(self.folder / f"mem_info_{self.region}_used", int(size))

    def hold_by_kfd(self, pid, size):
        write(self.kernel.sys / f"class/kfd/kfd/proc/{pid}/vram_{self.gpu_id}", int(size))

    def hold_by_drm(self, pid, size, client, descriptor=5, key="resident", drawn_ns=0):
        process = self.kernel.proc / str(pid)
        write(process / f"fdinfo/{descriptor}",
              f"pos:\t0\ndrm-driver:\tamdgpu\ndrm-client-id:\t{client}\ndrm-pdev:\t{self.address}\n"
              f"drm-{key}-{self.region}:\t{int(size) >> 10} KiB\ndrm-engine-gfx:\t{drawn_ns} ns")
        (process / "fd").mkdir(exist_ok=True)
        (process / f"fd/{descriptor}").symlink_to("/dev/dri/renderD128")


class FakeKernel:
    def __init__(self, folder):
        self.sys = Path(folder) / "sys"
        self.proc = Path(folder) / "proc"
        self._nodes = self.sys / "class/kfd/kfd/topology/nodes"
        self.set_memory(64 * GIB, 60 * GIB)

    def set_memory(self, total, available, free=MIB):
        figures = {"MemTotal": total, "MemFree": free, "MemAvailable": available}
        write(self.proc / "meminfo", "\n".join(f"{key}: {int(size) >> 10} kB" for key, size in figures.items()))

    def add_pci_device(self, address, vendor, kind=0x030000):
        write(self.sys / "bus/pci/devices" / address / "vendor", f"{vendor:#06x}")
        write(self.sys / "bus/pci/devices" / address / "class", f"{kind:#08x}")

    def become_jetson(self, chip, model):
        tree = self.sys / "firmware/devicetree/base"
        tree.mkdir(parents=True)
        (tree / "compatible").write_text(f"nvidia,p3768\0nvidia,{chip}\0")
        (tree / "model").write_text(f"{model}\0")

    def add_amd(self, number, vram, gtt=32 * GIB, apu=False, unique_id=0, kfd=True, chip_vendor=None):
        """KFD numbers the cards in the order in which they are added. Before Linux 6.7 an APU has a chip_vendor too."""
        card = FakeAmdCard(self, number, "gtt" if apu and vram < gtt else "vram")
        files = {"uevent": f"DRIVER=amdgpu\nPCI_ID=1002:73BF\nPCI_SLOT_NAME={card.address}",
                 f"drm/renderD{128 + number}/dev": f"226:{128 + number}",
                 "mem_info_vram_total": vram, "mem_info_vis_vram_total": vram, "mem_info_vram_used": 0,
                 "mem_info_gtt_total": gtt, "mem_info_gtt_used": 0}
        if chip_vendor or not apu:
            files["mem_info_vram_vendor"] = chip_vendor or "samsung"
        if not apu:
            files["mem_busy_percent"] = 0
        if not vram:
            files = {name: content for name, content in files.items() if "vram" not in name}
        if unique_id:
            files["unique_id"] = f"{unique_id:016x}"
        for name, content in files.items():
            write(card.folder / name, content)
        write(self.sys / f"class/drm/card{number}-DP-1/device/uevent", files["uevent"])
        if kfd:
            write(self._nodes / "0/gpu_id", 0)
            write(self._nodes / "0/properties", "cpu_cores_count 8")
            node = self._nodes / str(len(list(self._nodes.iterdir())))
            write(node / "gpu_id", card.gpu_id)
            write(node / "properties", f"gfx_target_version 90010\ndrm_render_minor {128 + number}\nunique_id {unique_id}")
        return card


def fake_machine(berth, *nvidia_sizes_in_gib, config="", **settings):
    berth.with_gpus(*nvidia_sizes_in_gib, **settings).configure(f'procfs_root = "{berth.folder}/proc"\n{config}')
    return FakeKernel(berth.folder)
