"""The live card: a shell that carries documents to the TypeScript view and requests back."""

from collections.abc import Callable
from typing import Any

import anywidget
import traitlets

from knok_lab.views.card import asset


class CardWidget(anywidget.AnyWidget):
    _esm = asset("widget.js")
    _css = asset("card.css")
    bundle = traitlets.Dict().tag(sync=True)  # the saved output's data, the document among them

    def __init__(self, bundle: dict[str, Any], answer: Callable[[Any], Any]) -> None:
        super().__init__(bundle=bundle)
        self._answer: Callable[[Any], Any] | None = answer
        self.on_msg(CardWidget._reply)

    def _reply(self, request: dict[str, Any], _buffers: object) -> None:
        if self._answer:
            self.send({"id": request["id"], **self._answer(request)})

    def close(self) -> None:
        """Lets go of the graph and its arrays now, and not at some later garbage collection."""
        self._answer = None
        if self.comm is not None:
            self.layout.close()  # a widget of its own, which would otherwise stay for good
        super().close()

    def _repr_mimebundle_(self, **options: Any) -> Any:
        """With no text of its own, a saved widget shows nothing beside the static card."""
        data, metadata = super()._repr_mimebundle_(**options) or ({}, {})
        return {**data, "text/plain": ""}, metadata
