"""The instructions that multiply the parts of two words in pairs, and add the products."""

import functools
import operator
from collections.abc import Collection

from iree.compiler.dialects import arith, llvm

from knok_lab.ir.types import f32, i32
from knok_lab.schedule.dots import OF_BF16, OF_I8, OF_I16, Dot
from knok_lab.worker.emit.scalars import Scalar, element_type, in_lanes

# By the kind and the number of lanes: the instruction set that it needs, and LLVM's name for it.
INSTRUCTIONS = {
    (OF_I16, 4): ("sse2", "llvm.x86.sse2.pmadd.wd"),
    (OF_I16, 8): ("avx2", "llvm.x86.avx2.pmadd.wd"),
    (OF_I16, 16): ("avx512bw", "llvm.x86.avx512.pmaddw.d.512"),
    (OF_I8, 4): ("dotprod", "llvm.aarch64.neon.sdot"),
    (OF_BF16, 4): ("bf16", "llvm.aarch64.neon.bfdot"),
    (OF_BF16, 16): ("avx512bf16", "llvm.x86.avx512bf16.dpbf16ps.512"),
}


def join(*parts: Scalar) -> Scalar:
    """A word with the first part in its lowest bits. A `bf16` is the high half of its `f32`."""
    bits = 32 // len(parts)
    narrow = (x.bits >> bits if x.is_float else x & (2**bits - 1) for x in parts)
    return functools.reduce(operator.or_, (x << bits * place for place, x in enumerate(narrow)))


def _parts(dot: Dot, word: Scalar) -> list[Scalar]:
    bits = 32 // dot.parts
    at_the_top = [word << (32 - bits * place) for place in range(1, dot.parts + 1)]
    if dot.wide is f32:
        return [(x & -(2**bits)).cast(arith.bitcast, f32) for x in at_the_top]
    return [x.apply(arith.shrsi, 32 - bits) for x in at_the_top]


def add_dot(dot: Dot, features: Collection[str], total: Scalar, a: Scalar, b: Scalar) -> Scalar:
    feature, name = INSTRUCTIONS.get((dot, total.lanes), ("", ""))
    if feature not in features:  # a narrow matrix takes vectors for which there is no instruction
        return sum(map(operator.mul, _parts(dot, a), _parts(dot, b), strict=True), total)
    type = in_lanes(element_type(dot.narrow), dot.parts * total.lanes)
    operands = [llvm.bitcast(type, x.spread(total.lanes).value) for x in (a, b)]
    if dot == OF_I16:  # it takes no total, but where the CPU has VNNI, LLVM fuses the addition
        return total + Scalar(llvm.call_intrinsic(total.value.type, name, operands, [], []), i32)
    added = llvm.call_intrinsic(total.value.type, name, [total.value, *operands], [], [])
    return Scalar(added, dot.wide)
