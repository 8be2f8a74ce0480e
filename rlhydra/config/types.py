"""Types with ranges, for the schema and for the constructors of agents and buffers."""

from typing import Annotated, TypeVar

from msgspec import Meta

_LARGEST = 1e30  # rules out infinity, and fits float32

Count = Annotated[int, Meta(ge=0)]
PositiveInt = Annotated[int, Meta(ge=1)]
Several = Annotated[int, Meta(ge=2)]
Finite = Annotated[float, Meta(ge=-_LARGEST, le=_LARGEST)]
NonNegative = Annotated[float, Meta(ge=0, le=_LARGEST)]
Positive = Annotated[float, Meta(gt=0, le=_LARGEST)]
UnitInterval = Annotated[float, Meta(ge=0, le=1)]
BelowOne = Annotated[float, Meta(ge=0, lt=1)]
Share = Annotated[float, Meta(gt=0, le=1)]
Text = Annotated[str, Meta(min_length=1)]
Line = Annotated[str, Meta(pattern=r"^[^\x00-\x1f]+\Z")]  # a line break would end an sbatch option
InfoKey = Annotated[str, Meta(pattern=r"^[^.\x00-\x1f]+(\.[^.\x00-\x1f]+)*\Z", max_length=64)]
Layers = list[PositiveInt]

_T = TypeVar("_T")
Fixed = Annotated[_T, "fixed"]  # a float that is used only at the start, so it has no schedule
