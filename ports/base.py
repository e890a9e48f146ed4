"""The two kinds of value: those that stay in the Host, and those with a wire form."""

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel


class Value(BaseModel):
    """Immutable and built by keyword; a mistyped keyword is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class WireValue(Value):
    """A value whose `model_dump_json(by_alias=True)` is in camelCase, and reads back."""

    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True)
