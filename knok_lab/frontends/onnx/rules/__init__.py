"""What each ONNX op means in our ops. Importing a family adds it to the table."""

from knok_lab.frontends.onnx.rules import (
    control,
    elementwise,
    images,
    indexing,
    networks,
    quantized,
    recurrent,
    reductions,
    resize,
    shapes,
)
from knok_lab.frontends.onnx.rules.table import RULES

__all__ = ["FAMILIES", "RULES"]

FAMILIES = (
    *(elementwise, shapes, indexing, reductions, networks),
    *(images, resize, quantized, recurrent, control),
)
