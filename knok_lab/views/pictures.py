"""A picture: what to draw, and what each of its boxes stands for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from knok_lab.analysis.kernels import Link
from knok_lab.views.dot import Box, Cluster, Edge, write_dot
from knok_lab.views.layout import to_svg

_MOST_BLOCKS = 200


@dataclass
class Picture:
    items: list[Box | Cluster] = field(default_factory=list)
    edges: list[Edge] = field(default_factory=list)
    marks: dict[int, dict[str, Any]] = field(default_factory=dict)  # `Mark` in document.ts
    count: int = 0

    def next_id(self) -> int:
        self.count += 1
        return self.count

    def box(self, kind: str, title: str, details: Sequence[str] = ()) -> Box:
        return Box(self.next_id(), kind, title, details)

    def as_document(self) -> dict[str, Any]:
        dot = write_dot(self.items, self.edges)
        return {"svg": to_svg(dot), "dot": dot, "marks": self.marks}


def dataflow_picture(dataflow: Mapping[str, Any], link: Callable[..., Link]) -> Picture:
    """From the walk of a module in `worker/inspect/dataflow.py`."""
    picture = Picture(edges=[(source, goal) for source, goal in dataflow["edges"]])

    def convert(item: Mapping[str, Any]) -> Box | Cluster:
        if "items" in item:
            return Cluster(item["title"], list(map(convert, item["items"])))
        whole = Link()
        for place in item["places"]:
            whole |= link(*place)
        picture.marks[item["id"]] = {"link": whole.as_document()}
        return Box(item["id"], item["kind"], item["lines"][0], item["lines"][1:])

    picture.items = list(map(convert, dataflow["items"]))
    if dataflow["omitted"]:
        picture.items.append(Box(0, "weight", f"{dataflow['omitted']:,} more ops"))
    return picture


def code_picture(lines: Sequence[tuple[str, Link]]) -> Picture:
    """Each kernel's blocks of instructions, and the jumps between them."""
    kernels: dict[frozenset[int], list[list[tuple[str, Link]]]] = {}
    for text, link in lines:
        if link.kernels and text.strip():
            blocks = kernels.setdefault(link.kernels, [])
            if not blocks or (text.endswith(":") and " " not in text):
                blocks.append([])
            blocks[-1].append((text.strip(), link))
    picture = Picture()
    for numbers, blocks in kernels.items():
        if picture.count + len(blocks) > _MOST_BLOCKS:
            picture.items.append(picture.box("weight", "more kernels"))
            break
        boxes: list[Box] = []
        labels = {}
        for block in blocks:
            label = block[0][0].removesuffix(":") if boxes else "entry"
            boxes.append(box := picture.box("op", label, [f"{len(block):,} lines"]))
            labels[label], whole = box.id, Link()
            for link in {link for _, link in block}:
                whole |= link
            picture.marks[box.id] = {"link": whole.as_document()}
        for box, block in zip(boxes, blocks, strict=True):
            goals = {labels.get(text.split()[-1].rstrip(";")) for text, _ in block}
            stops = block[-1][0].split()[0].rstrip(";") in ("jmp", "b", "bra.uni", "ret", "retq")
            goals.add(None if stops or box is boxes[-1] else box.id + 1)
            picture.edges += [(box.id, goal) for goal in sorted(filter(None, goals))]
        picture.items.append(Cluster(f"kernel {', '.join(map(str, sorted(numbers)))}", boxes))
    return picture
