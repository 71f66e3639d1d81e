"""How an event, which is a typed value in the core, is written to an eventlog and read back.

A subclass is a dataclass whose fields, in order, are the keys of the event's context. A field is
left out while it has its default, and keys that are no field are ignored on reading.
"""

from collections.abc import Callable
from dataclasses import MISSING, dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar, Self, dataclass_transform

from headrace.formats.tree import Tree
from headrace.model.job.eventlog import Event
from headrace.model.job.shard import ShardPlan
from headrace.model.resources.rset import ResourceSet

_Convert = Callable[[Any], Any] | None
_Field = tuple[str, Any, str, _Convert, _Convert]  # name, default, key, write and read

# Fields that are stored under another key, and how to write and read those that are not JSON.
_STORED_AS: dict[str, tuple[str, _Convert, _Convert]] = {
    "resources": ("R", ResourceSet.to_dict, ResourceSet.from_dict),
    "plan": ("cells", ShardPlan._asdict, lambda plan: ShardPlan(**plan)),
    "shard": ("cell", None, None),
    "minimum": ("core", None, None),
}


def _compile_writer(own: tuple[_Field, ...]) -> Callable[[Any], Tree]:
    """Made from source, as a dataclass's methods are: a loop over fields is far slower."""
    scope: dict[str, Any] = {}
    lines = ["def context(self):", "context = {}"]
    for field, default, key, write, _ in own:
        scope |= {f"default_{field}": default, f"write_{field}": write}
        condition = "" if default is MISSING else f"if self.{field} != default_{field}: "
        value = f"write_{field}(self.{field})" if write else f"self.{field}"
        lines.append(f"{condition}context[{key!r}] = {value}")
    exec("\n    ".join([*lines, "return context"]), scope)
    writer: Callable[[Any], Tree] = scope["context"]
    return writer


@dataclass_transform()
class TypedEvent:
    """Never change one after it is posted: it is encoded only when the step is committed."""

    timestamp: float  # set when it is posted or read
    name: ClassVar[str] = ""
    _assumed: ClassVar[Tree] = {}
    _fields: ClassVar[tuple[_Field, ...]] = ()

    if TYPE_CHECKING:

        @property
        def context(self) -> Tree | None: ...
    else:
        context = None  # for an event with no fields

    def __init_subclass__(
        cls, name: str = "", kw_only: bool = False, assumed: Tree | None = None
    ) -> None:
        """`assumed` stands in for keys that we always write, but another manager may not."""
        cls.name, cls._assumed = name, assumed or cls._assumed
        kind: Any = cls
        if cls.__annotations__:
            own = fields(dataclass(kind, eq=False, repr=False, kw_only=kw_only))
            stored = ((f, _STORED_AS.get(f.name, (f.name, None, None))) for f in own)
            cls._fields = tuple((field.name, field.default, *how) for field, how in stored)
            if "context" not in vars(cls):
                kind.context = property(_compile_writer(cls._fields))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other.context == self.context

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.context or ''})"

    @classmethod
    def names(cls) -> set[str]:
        """Of all the events of this kind."""
        return {cls.name}.union(*(kind.names() for kind in cls.__subclasses__())) - {""}

    def to_entry(self) -> Event:
        return Event(self.timestamp, self.name, self.context)

    @classmethod
    def read(cls, timestamp: float, context: Tree) -> Self:
        """Raises KeyError with the first key that the context lacks."""
        event = object.__new__(cls)
        event.timestamp = timestamp
        for field, default, key, _, read in cls._fields:
            if key in context:
                setattr(event, field, read(context[key]) if read else context[key])
            elif default is MISSING:
                setattr(event, field, cls._assumed[key])
        return event
