"""The course's exercises, and a teacher's grading. The lessons are in `notebooks/`."""

from knok_lab.course import gpus, loops, measuring, memory, numerics, rewrites, tiling, types
from knok_lab.course.exercises import EXERCISES, check

__all__ = ["EXERCISES", "LESSONS", "check"]

LESSONS = types, rewrites, loops, measuring, memory, tiling, numerics, gpus
