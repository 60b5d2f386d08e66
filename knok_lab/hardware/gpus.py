"""Finds the GPU that each of IREE's drivers would use."""

import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from knok_lab.hardware import cuda, vulkan

_ADVICE = {
    "vulkan": "No Vulkan 1.3 device was found. Install your GPU's Vulkan driver or, to run in "
    "software, Mesa's lavapipe (on Debian: mesa-vulkan-drivers and libvulkan1).",
    "cuda": "No NVIDIA GPU was found. It needs NVIDIA's driver, which provides libcuda.",
    "hip": "No AMD GPU was found. It needs ROCm's HIP runtime, which provides libamdhip64.",
    "metal": "Metal needs macOS, and an IREE runtime that was built with its driver.",
}


@dataclass(frozen=True)
class Gpu:
    name: str
    device_id: int
    arch: str = ""
    is_software: bool = False
    abilities: vulkan.Abilities | None = None
    path: str = ""  # how IREE's tools name it

    @property
    def label(self) -> str:
        return f"{self.name}, a software device" if self.is_software else self.name


def advice(driver: str) -> str:
    return _ADVICE[driver]


def hip_arch(topology: Path = Path("/sys/class/kfd/kfd/topology/nodes")) -> str:
    """The kernel gives the version as MMmmss in decimal, and 0 for a CPU."""
    for properties in sorted(topology.glob("*/properties")):
        found = re.search(r"gfx_target_version (\d+)", properties.read_text())
        if found and (version := int(found[1])):
            return f"gfx{version // 10000}{version // 100 % 100:x}{version % 100:x}"
    return ""


def best_vulkan(driver: Any) -> Gpu | None:
    found = []
    for entry in driver.query_available_devices():
        facts = vulkan.parse_report(driver.dump_device_info(entry["device_id"]))
        if facts.get("feature_tier[vulkan-1.3]") == "supported":
            rank = 2 if facts["type"] == "cpu" else 0 if "discrete" in facts["type"] else 1
            found.append((rank, entry["device_id"], entry["path"], facts))
    if not found:
        return None
    rank, device_id, path, facts = min(found, key=lambda candidate: candidate[:2])
    name = facts["name"].partition(" (")[0]
    abilities = vulkan.abilities_of(facts)
    return Gpu(name, device_id, abilities.description, rank == 2, abilities, path)


@cache
def find(driver_name: str) -> Gpu | None:
    import iree.runtime as iree  # slow to import

    try:
        driver = iree.get_driver(driver_name)
        entries = driver.query_available_devices()
    except RuntimeError, ValueError:
        return None
    if driver_name == "vulkan":
        return best_vulkan(driver)
    if not entries:
        return None
    arch = {"cuda": cuda.arch, "hip": hip_arch}.get(driver_name, str)()
    return Gpu(entries[0]["name"], entries[0]["device_id"], arch, path=entries[0]["path"])
