"""HTML from parts. Plain strings are always escaped.

Styles are inline because JupyterLab strips style sheets from an untrusted notebook.
"""

import base64
from collections.abc import Iterable, Sequence

from markupsafe import Markup, escape

MONO = "font-family:Menlo,Consolas,'DejaVu Sans Mono',monospace;font-size:12px"
FAINT = "opacity:0.7"
RULE = "1px solid rgba(128,128,128,0.3)"


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    settings = "".join(f' {key.rstrip("_")}="{escape(value)}"' for key, value in attributes.items())
    inside = "".join(map(escape, children))
    return Markup(f"<{name}{settings}>" + ("" if name == "img" else f"{inside}</{name}>"))


def preformatted(text: str) -> Markup:
    style = f"{MONO};margin:4px 0;padding:0;white-space:pre;overflow:auto;background:none"
    return tag("pre", text, style=style)


def data_uri(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def facts(rows: Iterable[Sequence[object]]) -> Markup:
    """A borderless table whose first column names each row."""
    cell = "text-align:left;vertical-align:baseline;padding:2px 14px 2px 0;border:0;max-width:none"

    def row(name: object, *values: object) -> Markup:
        cells = [tag("td", name, style=f"{cell};{FAINT}")]
        cells += [tag("td", value, style=cell) for value in values]
        return tag("tr", *cells, style="background:none")

    style = "margin:0;border:0;border-collapse:collapse;table-layout:auto;font-size:13px"
    return tag("table", *(row(*values) for values in rows), style=style)


def text_table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)
