"""`typing.NamedTuple`, without its compiling of each field's annotation.

dtl defines some 250 of these before its first probe, and that check was a tenth of its start-up.
"""

from __future__ import annotations

from collections import namedtuple
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from typing import NamedTuple as NamedTuple
else:

    class _Maker(type):
        def __new__(cls, name, bases, body):
            if not bases:
                return super().__new__(cls, name, bases, body)
            fields = body.get("__annotations__", {})
            defaults = [body[field] for field in fields if field in body]
            if not all(field in body for field in list(fields)[len(fields) - len(defaults) :]):
                raise TypeError(f"in {name}, a field with no default follows one that has one")
            made = namedtuple(name, fields, defaults=defaults, module=body["__module__"])
            for member in body.keys() - fields:
                setattr(made, member, body[member])
            return made

    class NamedTuple(metaclass=_Maker):
        pass
