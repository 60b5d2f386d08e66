"""What a Vulkan device can do. IREE reports part of it, and Vulkan's loader the rest."""

import ctypes
import ctypes.util
import re
import struct
from collections.abc import Mapping
from dataclasses import dataclass

# Offsets in VkPhysicalDeviceFeatures and VkPhysicalDeviceProperties.
_SHADER_FLOAT64 = 39 * 4  # followed by shaderInt64 and shaderInt16
_DEVICE_NAME = 20
_COMPUTE_LIMITS = 512  # shared memory, 3 workgroup counts, invocations, 3 workgroup sizes
_INSTANCE_CREATE_INFO = 1


@dataclass(frozen=True)
class Abilities:
    """The defaults are for compiling when there is no device: a plain desktop GPU."""

    compute: tuple[str, ...] = ("fp64", "fp32", "fp16", "int64", "int32", "int16", "int8")
    storage: tuple[str, ...] = ("b64", "b32", "b16", "b8")
    subgroup: int = 32
    memory_bytes: int = 32768
    counts: tuple[int, ...] = (65535, 65535, 65535)
    threads: int = 256
    sizes: tuple[int, ...] = (256, 256, 64)

    @property
    def description(self) -> str:
        """For IREE. Subgroup operations stay off: a driver may use another size in any kernel."""
        return (
            f'#iree_gpu.target<arch = "device", features = "spirv:v1.6,cap:Shader", wgp = <'
            f"compute = {'|'.join(self.compute)}, storage = {'|'.join(self.storage)}, "
            f"subgroup = none, subgroup_size_choices = [{self.subgroup}], "
            f"max_workgroup_sizes = {list(self.sizes)}, "
            f"max_thread_count_per_workgroup = {self.threads}, "
            f"max_workgroup_memory_bytes = {self.memory_bytes}, "
            f"max_workgroup_counts = {list(self.counts)}>>"
        )


def parse_report(text: str) -> dict[str, str]:
    """IREE's `key: value` lines, and the `key=value` pairs within them."""
    return dict(re.findall(r"(\w+)=(\w+)", text) + re.findall(r"^(\S+): (.*)$", text, re.MULTILINE))


def _features_and_properties(name: str) -> tuple[bytes, bytes]:
    loader = ctypes.CDLL(ctypes.util.find_library("vulkan") or "libvulkan.so.1")
    instance, count, devices = ctypes.c_void_p(), ctypes.c_uint32(32), (ctypes.c_void_p * 32)()
    request = struct.pack("I", _INSTANCE_CREATE_INFO).ljust(64, b"\0")
    if loader.vkCreateInstance(request, None, ctypes.byref(instance)):
        raise OSError("Vulkan could not be started")
    try:
        loader.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), devices)
        for device in map(ctypes.c_void_p, devices[: count.value]):
            features, properties = (ctypes.create_string_buffer(1024) for _ in range(2))
            loader.vkGetPhysicalDeviceFeatures(device, features)
            loader.vkGetPhysicalDeviceProperties(device, properties)
            if properties.raw[_DEVICE_NAME:].partition(b"\0")[0].decode() == name:
                return features.raw, properties.raw
    finally:
        loader.vkDestroyInstance(instance, None)
    raise OSError(f"Vulkan does not list {name}")


def abilities_of(facts: Mapping[str, str]) -> Abilities:
    features, properties = _features_and_properties(facts["name"])
    has = {key for key, value in facts.items() if value == "yes"}
    float64, int64, int16 = struct.unpack_from("3I", features, _SHADER_FLOAT64)
    compute = {"fp64": float64, "fp32": True, "fp16": "shaderFloat16" in has}
    compute |= {"int64": int64, "int32": True, "int16": int16, "int8": "shaderInt8" in has}
    storage = {"b64": float64 or int64, "b32": True}
    storage |= {f"b{bits}": f"storageBuffer{bits}BitAccess" in has for bits in (16, 8)}
    limits = [min(n, 2**31 - 1) for n in struct.unpack_from("8I", properties, _COMPUTE_LIMITS)]
    return Abilities(
        tuple(filter(compute.get, compute)),
        tuple(filter(storage.get, storage)),
        int(parse_report(facts["subgroup"])["size"]),
        limits[0],
        tuple(limits[1:4]),
        limits[4],
        tuple(limits[5:]),
    )
