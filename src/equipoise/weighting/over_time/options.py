"""The one configuration behind `weight_over_time`, the command line and study files."""

from dataclasses import dataclass

from equipoise.errors import OptionError
from equipoise.weighting.options import WeightOptions


@dataclass(frozen=True)
class OverTimeOptions(WeightOptions):
    """The arguments of `weight_over_time`, which documents them."""

    stabilize: bool | str | float = True
    time: str | None = None
    absorbing: bool = False
    pooled: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.id, str) and isinstance(self.time, str) and self.id != self.time):
            raise OptionError("id= and time= must name two columns.", "They give each row's unit and its period.")
        if self.estimand != "ATE":
            raise OptionError(f"There is no {self.estimand} over time: the target is everyone.", "Leave estimand= out.")
        if self.by is not None:
            raise OptionError("by= does not apply over time.", "Interact that column with the model's terms instead.")
        if not isinstance(self.stabilize, bool | str):
            raise OptionError(
                f"stabilize={self.stabilize!r} does not apply over time.",
                "Pass True, False, or the terms of the numerator's model.",
            )
        for option in ("absorbing", "pooled"):
            if not isinstance(getattr(self, option), bool):
                raise OptionError(f"{option}={getattr(self, option)!r} is not understood.", "Pass True or False.")
