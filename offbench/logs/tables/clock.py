"""A column of dates or times, in every way that it can be read."""

from __future__ import annotations

import itertools
import re
import warnings
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from offbench.logs.log import Log

NO_TIME = "is not a time. To keep the file's order, give --time none"
_TIMES = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p", "%I:%M%p", "%I %p")
# pandas guesses no format with a year of two digits, or on a clock of twelve hours.
_DATES = ("%m/%d/%y", "%d/%m/%y", "%m/%d/%Y", "%d/%m/%Y", "%Y/%m/%d", "%d/%b/%y", "%d/%b/%Y")
_DAY = 24 * 3600 * 10**9


@dataclass(frozen=True)
class Clock:
    readings: list[np.ndarray]  # several, where days and months could be swapped
    kind: str = "numbers"
    failed: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))  # if there is no reading
    year_first: np.ndarray | None = None  # a reading that is too rare to count as one

    def set_on(self, log: Log) -> None:
        log.fields["time"], log.clock = np.column_stack(self.readings), self.kind
        if self.year_first is not None:
            log.fields["year_first"] = self.year_first


def read_clock_of_text(log: Log, values: np.ndarray) -> None:
    clock = parse_times(pd.Series(values.astype(str), dtype="str"))
    log.refuse(clock.failed, "time", NO_TIME)
    clock.set_on(log)


def parse_times(text: pd.Series) -> Clock:
    codes, distinct = pd.factorize(text)
    first, failed = distinct[0], np.ones(len(distinct), bool)
    glance = distinct[:: 1 + len(distinct) // 1000]  # rules out a second format cheaply

    def parse(formats: list[str]) -> list[np.ndarray]:
        nonlocal failed
        readings: list[np.ndarray] = []
        for form in formats:
            if form == "duration":
                spelled = distinct.str.replace(r"^(\d+:\d+)$", r"\1:00", regex=True)
                times = pd.to_timedelta(spelled, errors="coerce")
            elif (
                readings
                and pd.to_datetime(glance, format=form, errors="coerce", utc=True).isna().any()
            ):
                continue
            else:
                times = pd.to_datetime(distinct, format=form, errors="coerce", utc=True)
            failed = min(failed, times.isna(), key=np.sum)
            if times.notna().all():
                readings.append(
                    times.as_unit("us").asi8[codes].clip(-(9 * 10**15), 9 * 10**15) * 1000
                )
        return readings

    if re.match(r"\d{4}-", first) and (readings := parse(["ISO8601"])):
        return Clock(readings, "dates")
    if re.match(r"\d+(:|\s*[AaPp][Mm]| days? )", first):
        readings = parse([*_fitting(first, _TIMES), *(["duration"] * ("m" not in first.lower()))])
        if readings:
            kind = "times of day" if np.ptp(readings[0]) < _DAY else "numbers"
            return Clock(readings[:1], kind)
        return Clock([], failed=failed[codes])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        guesses = [guess_datetime_format(first, dayfirst=day) for day in (False, True)]
    guessed = [form for form in dict.fromkeys(guesses) if form and not re.match("%Y.%d", form)]
    readings = parse(_fitting(first, _with_times(_DATES))) or parse(guessed)
    year_first = parse(_fitting(first, _with_times(["%y/%m/%d"])))
    if readings:
        return Clock(readings, "dates", year_first=year_first[0] if year_first else None)
    return Clock(year_first, "dates") if year_first else Clock([], failed=failed[codes])


def _with_times(dates: tuple[str, ...] | list[str]) -> list[str]:
    endings = ["", *(f"{gap}{time}" for gap in (" ", ", ") for time in _TIMES)]
    forms = [
        date.replace("/", mark) + end
        for date, mark, end in itertools.product(dates, "/.-", endings)
    ]
    return [form for form in forms if not form.startswith("%m.")]


def _fitting(example: str, formats: tuple[str, ...] | list[str]) -> list[str]:
    def fits(form: str) -> bool:
        try:
            return bool(datetime.strptime(example, form))
        except ValueError:
            return False

    return list(filter(fits, formats))
