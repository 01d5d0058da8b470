"""A sentence that keeps what it was made from, so that code decides by that, and never by the words."""

from __future__ import annotations

import enum
import functools
import json
from collections.abc import Callable, Hashable, Mapping
from typing import Any

# Values of these names differ between cells that fail for one cause.
_FIGURES = frozenset({"error", "bound", "where", "rows", "was", "now", "share", "change"})


class Template(enum.Enum):
    """The name is stored in run files and stays. The value is the wording, and may change."""

    def __call__(self, **values: object) -> Message:
        texts = {name: value if isinstance(value, str) else str(value) for name, value in values.items()}
        return Message(self.value.format_map(texts), self, texts)

    @property
    def code(self) -> str:
        return f"{type(self).__name__}.{self.name}".lower()


class Message(str):
    """A str, since the API and JSON give these as text. Without a template, it quotes another program's words."""

    template: Template | None
    values: Mapping[str, str]

    def __new__(
        cls, text: str = "", template: Template | None = None, values: Mapping[str, str] | None = None
    ) -> Message:
        if isinstance(text, Message) and template is None:
            return text
        message = super().__new__(cls, text)
        message.template, message.values = template, values or {}
        return message

    def __reduce__(self) -> tuple[Any, ...]:
        return Message, (str(self), self.template, self.values)

    def part(self, name: str) -> Message:
        return Message(self.values.get(name, ""))

    def value(self, name: str) -> str:
        """Its own of that name, or else that of the reason inside it."""
        return self.values.get(name) or (self.part("reason").value(name) if self.template else "")

    def made_from(self, *templates: Template) -> bool:
        """Whether it is, or the reason inside it."""
        return self.template in templates or (self.template is not None and self.part("reason").made_from(*templates))

    @property
    def quoted(self) -> str:
        """The words at its heart that are not attnbench's: an exception's, a compiler's, a backend's."""
        return self.part("reason").quoted if self.template else self

    @property
    def gist(self) -> Hashable:
        """Equal for messages that differ only in their figures."""
        if not self.template:
            return str(self)
        return self.template, *(self.part(name).gist for name in sorted(self.values.keys() - _FIGURES))

    def edited(self, edit: Callable[[str], str]) -> Message:
        """With `edit` applied to all that is not attnbench's own wording."""
        if not self.template:
            return Message(edit(self))
        return self.template(**{name: self.part(name).edited(edit) for name in self.values})

    def record(self) -> Any:
        """As JSON's types, which `from_record` reads."""
        if not self.template:
            return str(self)
        return {"code": self.template.code, **{name: self.part(name).record() for name in self.values}}


NOTHING = Message()


def from_record(record: Any) -> Message:
    """Raises ValueError for one that this release could not have written."""
    if isinstance(record, str):
        return Message(record)
    try:
        values = {name: from_record(value) for name, value in record.items() if name != "code"}
        return _templates()[record["code"]](**values)
    except (AttributeError, KeyError, TypeError):
        raise ValueError(f"expected a message, found {json.dumps(record)[:40]}") from None


@functools.cache
def _templates() -> dict[str, Template]:
    return {template.code: template for group in Template.__subclasses__() for template in group}
