"""The passes of a phase, from IREE's dump of the IR around each, and what each changed."""

import base64
import difflib
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from knok_lab.ir.locations import marks_in

_HEADER = re.compile(r"// -----// IR Dump (Before|After) (\S+?):? (?:Failed:? )?\(?([\w-]*)")
_NUMBERED = re.compile(r"%[\w.$-]+|\^bb\d+")
_DEFINITION = re.compile(r"\s*(%[\w.$-]+)[^=]* = (.*)")
_SUBJECT = re.compile(r'\s*([\w.]+) (?:[a-z]+ )*(@(?:[\w.$]+|"[^"]*"))?')
_LOCATION = re.compile(r' loc\((?:[^()"]|"[^"]*"|\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))*\)')
_KERNEL = re.compile(r"(?:dispatch|encoding)_\d+")
_CONTEXT_LINES = 3
_LONGEST_CONTEXT = 300  # a target's line has thousands of characters


def _unnumbered(text: str) -> list[str]:
    return [line.strip() for line in _NUMBERED.sub("%", text).splitlines()]


def _by_definition(text: str) -> list[str]:
    """The lines, with each value spelled as the op that made it."""
    made: dict[str, str] = {}
    lines = []
    for line in text.splitlines():
        if found := _DEFINITION.match(line):
            made[found[1]] = _NUMBERED.sub("%", found[2])
        lines.append(_NUMBERED.sub(lambda name: made.get(name[0], "%"), line.strip()))
    return lines


def _comparable(before: str, after: str) -> tuple[list[str], list[str]]:
    """Names count for nothing, unless choosing other operands was all that the pass did."""
    old, new = _unnumbered(before), _unnumbered(after)
    return (old, new) if old != new else (_by_definition(before), _by_definition(after))


def _packed(text: str) -> str:
    return base64.b64encode(zlib.compress(text.encode(), 1)).decode()


def _unpacked(packed: str) -> str:
    return zlib.decompress(base64.b64decode(packed)).decode()


@dataclass(frozen=True, repr=False)
class Pass:
    """One pass that changed one function or module. `str()` gives the diff."""

    name: str
    flag: str  # what a pipeline calls it
    subject: str
    added: int  # lines
    removed: int
    texts: tuple[str, str]  # compressed, since a phase can have thousands
    locations: Sequence[str] = ()  # of the lines that it added or removed

    @classmethod
    def of(cls, name: str, flag: str, before: str, after: str) -> Pass | None:
        """The texts may have locations, which are taken out."""
        located = before.splitlines() + after.splitlines()
        before, after = _LOCATION.sub("", before), _LOCATION.sub("", after)
        old, new = _comparable(before, after)
        if old == new:
            return None
        first = next((line for line in after.splitlines() if not line.startswith("#")), "")
        subject = " ".join(filter(None, found.groups())) if (found := _SUBJECT.match(first)) else ""
        added, removed = (Counter(new) - Counter(old)), (Counter(old) - Counter(new))
        lines = zip(old + new, located, strict=True)
        changed = (whole for line, whole in lines if line in added or line in removed)
        locations = sorted({x for line in changed for x in _LOCATION.findall(line) if marks_in(x)})
        texts = _packed(before), _packed(after)
        return cls(name, flag, subject, added.total(), removed.total(), texts, locations)

    @property
    def kernel(self) -> str:
        """The symbol of the kernel that it ran on, if it ran on one."""
        return found[0] if (found := _KERNEL.search(self.subject)) else ""

    @property
    def before(self) -> str:
        return _unpacked(self.texts[0])

    @property
    def after(self) -> str:
        return _unpacked(self.texts[1])

    def __repr__(self) -> str:
        return f"<Pass {self.name} on {self.subject}: +{self.added} -{self.removed}>"

    def __str__(self) -> str:
        return diff(self.before, self.after)


def _shortened(line: str) -> str:
    return line if len(line) <= _LONGEST_CONTEXT else line[:_LONGEST_CONTEXT] + " …"


def diff(before: str, after: str) -> str:
    """A unified diff of two MLIR texts that ignores how their values are numbered."""
    old, new = before.splitlines(), after.splitlines()
    lines = []
    matcher = difflib.SequenceMatcher(None, *_comparable(before, after))
    for group in matcher.get_grouped_opcodes(_CONTEXT_LINES):
        lines.append(f"@@ line {group[0][3] + 1}")
        for kind, start, stop, new_start, new_stop in group:
            if kind == "equal":
                lines += [f" {_shortened(line)}" for line in new[new_start:new_stop]]
            else:
                lines += [f"-{line}" for line in old[start:stop]]
                lines += [f"+{line}" for line in new[new_start:new_stop]]
    return "\n".join(lines)


def _moment(path: Path) -> list[tuple[int, list[int], str]]:
    """Of `module/kernel_2/6_0_cse.mlir`: after the module's dump 6, in kernel 2, its dump 0."""
    counts = map(int, path.name.split("_")[: len(path.parts) - 1])
    children = [*path.parts[1:-1], ""]
    numbers = ([int(digits) for digits in re.findall(r"\d+", child)] for child in children)
    return list(zip(counts, numbers, children, strict=True))


def _dumps(folder: Path) -> Iterator[tuple[re.Match[str], str]]:
    """In the order that they were made. Those of unnamed initializers overwrite each other."""
    paths = (path.relative_to(folder) for path in folder.rglob("*.mlir"))
    for path in sorted((x for x in paths if "initializer_no-" not in str(x.parent)), key=_moment):
        first, _, text = (folder / path).read_text("utf-8", "replace").partition("\n")
        if header := _HEADER.match(first):
            yield header, text.strip()


def changing_passes(folder: Path) -> list[Pass]:
    """From MLIR's tree of dumps. A pass that only runs others is left out in favour of them."""
    passes: list[Pass] = []
    begun: dict[str, tuple[str, int]] = {}
    for header, text in _dumps(folder):
        moment, name, flag = header.groups()
        if moment == "Before":
            begun[name] = text, len(passes)
        elif name in begun and begun[name][1] == len(passes) and "Adaptor" not in name:
            passes += filter(None, [Pass.of(name, flag, begun[name][0], text)])
    return passes
