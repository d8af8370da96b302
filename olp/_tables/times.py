"""Dates and durations, from Python's objects, NumPy's and text. Unreadable ones are inf."""

import calendar
import math
import re
from datetime import UTC, date, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

DAY = 86_400e6  # in microseconds
_EPOCH, _UTC_EPOCH = datetime(1970, 1, 1), datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
NANOSECONDS = {"W": 604_800e9, "D": 86_400e9, "h": 3600e9, "m": 60e9}
NANOSECONDS |= {"s": 1e9, "ms": 1e6, "us": 1e3, "ns": 1.0}

_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:n]: k for k, name in enumerate(_NAMES.split(), 1) for n in (3, 9)} | {"sept": 9}
_TIME = (
    r"(?:(?:t|,? )(?P<H>\d\d?)(?::?(?P<M>\d\d|(?<=:)\d)"
    r"(?::?(?P<S>\d\d|(?<=:)\d)(?:[.,](?P<f>\d*))?)?)?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<zH>\d\d?)(?::?(?P<zM>[0-5]\d))?)?)?"
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_YEAR_FIRST = re.compile(r"(?P<Y>\d{4})([-/.])(?P<m>\d\d?)\2(?P<d>\d\d?)" + _TIME)
_STRICT_ISO = re.compile(
    r"\d{4}-\d\d-\d\d([T ]([01]\d|2[0-3]):\d\d:\d\d(\.\d{1,9})?(Z|[-+]\d\d:[0-5]\d)?)?", re.ASCII
)
_YEAR_LAST = re.compile(r"(?P<d>\d\d?)([-/.])(?P<m>\d\d?)\2(?P<Y>\d{4})" + _TIME)
_FORMS = (
    _YEAR_FIRST,
    _YEAR_LAST,
    re.compile(_WEEKDAY + r"(?P<d>\d\d?)[-. ]+(?P<m>[a-z]{3,9})[-., ]+(?P<Y>\d{4})" + _TIME),
    re.compile(_WEEKDAY + r"(?P<m>[a-z]{3,9})\.? (?P<d>\d\d?),? (?P<Y>\d{4})" + _TIME),
)
_LIKE_A_DATE = re.compile(
    rf"\d{{4}}[-/]\d\d?[-/]\d\d?([t ].*)?|{_WEEKDAY}(\d\d?([-/.])\d\d?\3(\d\d|\d{{4}})"
    r"|\d{4}\.\d\d?\.\d\d?|\d\d?[-. ]+(MONTH)[-., ]+\d{2,4}|(MONTH)\.? \d\d?,? \d{4})"
    r"(,? \d\d?:.*)?".replace("MONTH", "|".join(_MONTHS))
)
# As pandas and Python print a duration, and as ISO 8601 does.
_CLOCK_DURATION = re.compile(r"(-?\d{1,9}) days?(?:,? \+?(\d\d?):(\d\d):(\d\d)(?:\.(\d{1,9}))?)?")
_ISO_DURATION = re.compile(
    r"(-?)p(?=t?\d)(?:(\d{1,9})d)?(?:t(?:(\d{1,9})h)?(?:(\d{1,9})m)?"
    r"(?:(\d{1,15})(?:\.(\d{1,9}))?s)?)?"
)
_DAY_FORMATS = [
    *(mark.join([*order, year]) for mark in "/-." for year in ("%Y", "%y")
      for order in (("%d", "%m"), ("%m", "%d"))),
    *(mark.join(["%d", month, "%y"]) for mark in "- " for month in ("%b", "%B")),
]  # fmt: skip
_TIME_FORMATS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]


def microseconds(value: Any) -> float:
    """Since 1970: as written, or in UTC if the time has a zone."""
    if type(value) is datetime and value.tzinfo is None:
        return float((value - _EPOCH) // _MICROSECOND)
    if hasattr(value, "to_datetime64"):  # pandas' own arithmetic is slow, and may overflow
        try:
            return float(value.value // 1000)
        except OverflowError:
            value = value.to_datetime64()
    if isinstance(value, datetime):
        return float(
            (value - (_EPOCH if value.utcoffset() is None else _UTC_EPOCH)) // _MICROSECOND
        )
    if isinstance(value, date):
        return (value.toordinal() - 719_163) * DAY
    if isinstance(value, np.datetime64):
        return float(value.astype("M8[us]").view(np.int64))
    return math.inf


def read_iso(text: str) -> float | None:
    """A short cut for the commonest form. None leaves the text to ``read_date``."""
    try:
        return microseconds(datetime.fromisoformat(text)) if _STRICT_ISO.fullmatch(text) else None
    except ValueError:
        return None


def read_date(text: str, day_first: bool | None = None) -> float:
    """Microseconds since 1970, of text in lower case. 01/02/2024 needs ``day_first``."""
    match = next(filter(None, (form.fullmatch(text) for form in _FORMS)), None)
    if match is None or (match.re is _YEAR_LAST and day_first is None):
        return math.inf
    day, month = match.group(*("md" if match.re is _YEAR_LAST and not day_first else "dm"))
    hour, minute, second, zone_hours, zone_minutes = (
        int(part or 0) for part in match.group("H", "M", "S", "zH", "zM")
    )
    if zone_hours > 23 or (match["half"] and not 1 <= hour <= 12):
        return math.inf
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"] == "pm")
    try:
        month = _MONTHS.get(month) or int(month)
        time = datetime(int(match["Y"]), month, int(day), hour, minute, second)
    except ValueError:
        return math.inf
    offset = (60 * zone_hours + zone_minutes) * (-60 if match["sign"] == "-" else 60)
    fraction = int((match["f"] or "")[:6].ljust(6, "0"))
    return float((calendar.timegm(time.timetuple()) - offset) * 10**6 + fraction)


def read_formatted(text: str, form: str) -> float:
    if "%f" in form:  # strptime stops at microseconds
        text = re.sub(r"([.,]\d{6})\d+", r"\1", text)
    try:
        if not form.endswith(" %Z"):
            return microseconds(datetime.strptime(text, form))
        text, _, zone = text.rpartition(" ")  # strptime knows only the machine's zone, and drops it
        return microseconds(datetime.strptime(text, form[:-3]).replace(tzinfo=ZoneInfo(zone)))
    except (ValueError, KeyError, OSError, re.error):
        return math.inf


def check_format(form: str) -> None:
    codes = re.findall(r"%(.?)", form)
    if not set(codes) <= set("aAbBcdfGHIjmMpSuUVwWxXyYzZ%"):
        raise ValueError(f"The date format {form!r} is not one that strptime knows.")


def formats_for(text: str) -> list[str]:
    """The usual strptime formats that read this text."""
    forms = (day + time for day in _DAY_FORMATS for time in _TIME_FORMATS)
    return [form for form in forms if math.isfinite(read_formatted(text, form))][:2]


def looks_like_date(text: str) -> bool:
    return bool(_LIKE_A_DATE.fullmatch(text))


def starts_with_year(text: str) -> bool:
    return bool(_YEAR_FIRST.fullmatch(text))


def date_text(micros: float) -> str:
    text = str(np.datetime64(int(max(-9e18, min(micros, 9e18))), "us"))
    return text.removesuffix(".000000").replace("T", " ")


def is_duration(value: object) -> bool:
    return isinstance(value, timedelta | np.timedelta64) or type(value).__name__ == "MonthDayNano"


def duration_days(value: Any) -> float:
    if hasattr(value, "to_timedelta64"):  # pandas keeps nanoseconds
        value = value.to_timedelta64()
    if isinstance(value, np.timedelta64):
        unit, count = np.datetime_data(value.dtype)
        nanoseconds = float(value.astype(np.int64)) * count * NANOSECONDS.get(unit, math.inf)
    elif isinstance(value, timedelta):
        nanoseconds = float(value // _MICROSECOND * 1000)
    elif type(value).__name__ == "MonthDayNano":  # SQL's interval, whose month is 30 days
        nanoseconds = float((30 * value.months + value.days) * 86_400 * 10**9 + value.nanoseconds)
    else:
        return math.inf
    return nanoseconds / NANOSECONDS["D"]


def read_duration(text: str) -> float:
    """Days, of text in lower case such as ``1 days 02:00:00`` or ``p1dt2h``."""
    if match := _CLOCK_DURATION.fullmatch(text):
        sign, *parts, fraction = "", *match.groups()
    elif match := _ISO_DURATION.fullmatch(text):
        sign, *parts, fraction = match.groups()
    else:
        return math.inf
    seconds = sum(int(n or 0) * size for n, size in zip(parts, (86_400, 3600, 60, 1), strict=True))
    nanoseconds = seconds * 10**9 + int((fraction or "").ljust(9, "0"))
    return float(-nanoseconds if sign else nanoseconds) / NANOSECONDS["D"]
