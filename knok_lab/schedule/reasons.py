"""Why a tensor is written to memory, and not computed inside the kernels that read it."""

import enum


class Reason(enum.Enum):
    """The card shows each value after "is stored, because"."""

    RESULT = "it is a result"
    CONTROL = "a loop, a branch, a call or a range check takes it"
    UPDATED = "a later kernel writes into it"
    PART_OF_UPDATED = "it is part of a tensor that is then updated in place"
    IN_PARTS = "it is written one part at a time"
    ONE_OF_PARTS = "it is one part of a larger tensor, and would be computed for the others too"
    RUNNING_TOTAL = "each running total needs the one before it"
    RESHAPED = "it is read in another shape, which would take a division for each element"
    KERNEL_IS_FULL = "the kernel that reads it is as long as one may be"
    READ_OFTEN = "each element is read many times, and would be computed again for each"
    SEVERAL_READERS = "it is read in several places, and would be computed again in each"
    OTHER_LOOPS = "it is a reduction, and the kernel that reads it runs in other loops"

    # No op asks for these. They serve other kernels.
    PACKED = "a product reads its right side faster in panels, strips of a few columns"
    TURNED = "a product reads its left side faster along rows than down columns"
    JOINED = "one instruction of a product multiplies all the narrow terms that lie in one word"
    POSITIONS = "a tile does not know which rows it has, so it reads their numbers"
    LAST_KEY = "it tells attention the last key that matters, so that it can skip the rest"
    UNDO = "it says where an argument is written, so that a failed call can put that back"

    @property
    def only_copies(self) -> bool:
        return self in (
            Reason.PACKED,
            Reason.TURNED,
            Reason.JOINED,
            Reason.POSITIONS,
            Reason.LAST_KEY,
            Reason.UNDO,
        )
