"""The primitives. Importing a family adds it to the table."""

from knok_lab.primitives import elementwise, linear, movement, reductions
from knok_lab.primitives.table import PRIMITIVES, Primitive

__all__ = ["PRIMITIVES", "Primitive", "elementwise", "linear", "movement", "reductions"]
