"""The `calendar_features` table: each bar's weekday and month, and how far it is through its month and session."""

from featurestore.plugin import Array, Column, Frame, Pipeline, Requirements

from .formulas.calendar_fields import CALENDAR_FIELDS, CalendarField


class CalendarFeatures(Pipeline):
    """A column for each of the calendar's fields."""

    name = "calendar_features"
    requires = Requirements(calendar=True)
    tail = 0
    columns = tuple(Column(name, definition, lookback=0) for name, (definition, _) in CALENDAR_FIELDS.items())

    def compute(self, frame: Frame, rows: Array) -> dict[str, Array]:
        values = CalendarField.values(list(map(CalendarField, CALENDAR_FIELDS)), frame, rows)
        return dict(zip(CALENDAR_FIELDS, values, strict=True))
