"""Mends IREE's plans for reductions on NVIDIA's and AMD's GPUs.

Several warps may each reduce a part of a row. One warp then combines their results, a lane for
each. If the plan has fewer lanes than warps, as for a row of 6, IREE keeps only the first result.
"""

import json
import math
import re
from typing import Any

from iree.compiler import ir

from knok_lab.worker.inspect.walking import within

_SIZES = re.compile(r"(\w+) = \[?(\[[\d, ]*\])")  # of a basis, the first of its two lists


def _for_one_warp(plan: str) -> str:
    sizes = {name: json.loads(numbers) for name, numbers in _SIZES.findall(plan)}
    if not {"partial_reduction", "subgroup_basis"} <= sizes.keys():
        return plan
    tile, warps = sizes["partial_reduction"], sizes["subgroup_basis"]
    if math.prod(warps) <= math.prod(sizes["lane_basis"]):
        return plan
    smaller = [size // count for size, count in zip(tile, warps, strict=True)]
    plan = plan.replace(f"partial_reduction = {tile}", f"partial_reduction = {smaller}")
    return plan.replace(f"subgroup_basis = [{warps}", f"subgroup_basis = [{[1] * len(warps)}")


def keep_short_rows_in_one_warp(module: Any) -> None:
    for op in within(module.operation):
        if "lowering_config" in op.attributes:
            plan = str(op.attributes["lowering_config"])
            op.attributes["lowering_config"] = ir.Attribute.parse(_for_one_warp(plan))
