"""The two kinds of value: those that stay in the Host, and those with a wire form."""

from collections.abc import Callable
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel


class Value(BaseModel):
    """Immutable and built by keyword; a mistyped keyword is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class WireValue(Value):
    """A value whose `model_dump_json(by_alias=True)` is in camelCase, and reads back."""

    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True)


Built = TypeVar("Built", bound=Value)


def bulk_builder(kind: type[Built]) -> Callable[[dict[str, Any]], Built]:
    """For values made by the thousand, from a dict of all their fields, known to be valid.

    As `model_construct`, but the values share one set of field names. A set for each would
    double their memory, and the pauses of the Host's garbage collector.
    """
    names, new, put = set(kind.model_fields), object.__new__, object.__setattr__

    def build(fields: dict[str, Any]) -> Built:
        value = new(kind)
        put(value, "__dict__", fields)
        put(value, "__pydantic_fields_set__", names)
        put(value, "__pydantic_extra__", None)
        put(value, "__pydantic_private__", None)
        return value

    return build
