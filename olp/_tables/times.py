"""Dates and durations, from Python's objects, NumPy's, text and numbers."""

import contextlib
import math
import re
from datetime import UTC, date, datetime, timedelta, timezone
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np

DAY = 86_400e6  # in microseconds
YEAR = 365.25 * DAY
RECENT = (1995, 2045)
_EPOCH, _UTC_EPOCH = datetime(1970, 1, 1), datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
NANOSECONDS = {"W": 604_800e9, "D": 86_400e9, "h": 3600e9, "m": 60e9}
NANOSECONDS |= {"s": 1e9, "ms": 1e6, "us": 1e3, "ns": 1.0}

_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:n]: k for k, name in enumerate(_NAMES.split(), 1) for n in (3, 9)} | {"sept": 9}
_HOURS = (
    r"(?P<H>\d\d?)(?::?(?P<M>\d\d|(?<=:)\d)(?::?(?P<S>\d\d|(?<=:)\d)(?:[.,](?P<f>\d*))?)?)?"
    r" ?(?P<half>[ap]m)? ?(?P<utc>z|utc|gmt)?"
    r"(?:(?P<sign>[-+])(?P<zH>\d\d?)(?::?(?P<zM>[0-5]\d))?)?"
    # Go, Java and JavaScript name the zone after its offset. Go may add its process's clock.
    r"(?:(?:(?<=[-+]\d{4})|(?<=[-+]\d\d:\d\d)|(?<=z))"
    r"(?: [a-z]{3,5}| [-+]\d+|\[[-+\w/]+\]| \([a-z ]+\))(?: m=[-+][\d.]+)?)?"
)
_TIME = rf"(?:(?:t|,? ){_HOURS})?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_YEAR_FIRST = re.compile(r"(?P<Y>\d{4})([-/.])(?P<m>\d\d?)\2(?P<d>\d\d?)" + _TIME)
_STRICT_ISO = re.compile(
    r"\d{4}-\d\d-\d\d([T ]([01]\d|2[0-3]):\d\d:\d\d(\.\d{1,9})?(Z|[-+]\d\d:[0-5]\d)?)?", re.ASCII
)
_YEAR_LAST = re.compile(r"(?P<d>\d\d?)([-/.])(?P<m>\d\d?)\2(?P<Y>\d{4})" + _TIME)
_DAY, _MONTH, _YEAR = r"(?P<d>\d\d?)", r"(?P<m>[a-z]{3,9})", r"(?P<Y>\d{4})"
_FORMS = (
    _YEAR_FIRST,
    _YEAR_LAST,
    re.compile(rf"{_WEEKDAY}{_DAY}[-/. ]+{_MONTH}[-/., ]+{_YEAR}{_TIME}"),
    re.compile(rf"{_WEEKDAY}{_MONTH}\.? {_DAY},? {_YEAR}{_TIME}"),
    re.compile(rf"\[?{_DAY}/{_MONTH}/{_YEAR}:{_HOURS}\]?"),  # a web server's
    re.compile(rf"\[?{_WEEKDAY}{_MONTH} {_DAY} {_HOURS} {_YEAR}\]?"),  # as `date` prints it
    re.compile(rf"{_YEAR}(?P<m>\d\d)(?P<d>\d\d)[t ](?=\d\d:?\d\d){_HOURS}"),  # compact ISO 8601
    # A month, a quarter or a week, as pandas prints a period. It stands for its first day.
    re.compile(r"(?P<Y>(?:19|20)\d\d)(?:-(?P<m>\d\d)|-?q(?P<q>[1-4]))"),
    re.compile(rf"{_YEAR}-(?P<m>\d\d)-{_DAY}/\d{{4}}-\d\d-\d\d"),
)
_FOUR_DIGITS = re.compile(_YEAR)
_TIME_OF_DAY = re.compile(r"(?=\d\d?(:\d\d| ?[ap]m))" + _HOURS)
_LIKE_A_DATE = re.compile(
    rf"\d{{4}}[-/]\d\d?[-/]\d\d?([t ].*)?|{_WEEKDAY}(\d\d?([-/.])\d\d?\3(\d\d|\d{{4}})"
    r"|\d{4}\.\d\d?\.\d\d?|\d\d?[-. ]+(MONTH)[-., ]+\d{2,4}|(MONTH)\.? \d\d?,? \d{4})"
    r"(,? \d\d?[:.].*)?|[a-z]{3} (MONTH) \d\d? [\d:]{8} [a-z]+ \d{4}".replace(
        "MONTH", "|".join(_MONTHS)
    )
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
    *(mark.join(["%d", month, year]) for mark in "- " for month in ("%b", "%B")
      for year in ("%y", "%Y")),
]  # fmt: skip
_TIME_FORMATS = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]
_TIME_FORMATS += [" %H.%M.%S", " %H.%M.%S.%f", " %I.%M.%S.%f %p", " %I.%M.%S.%f %p %z"]  # Oracle's


def microseconds(value: Any) -> float:
    """Since 1970: as written, or in UTC if the time has a zone. What is no time gives inf."""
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


def from_number(number: Any, epoch: str) -> Any:
    """Microseconds, of a number or an array. A Unix time's size tells its unit."""
    size = abs(number)
    unit = 1e6 / 1e3 ** (1 * (size >= 1e11) + (size >= 1e14) + (size >= 1e17))
    unix = (number * unit + 0.5) // 1
    if epoch == "unix":
        return unix
    sheet = ((number - 25_569) * 86_400 + 0.5) // 1 * 1e6  # days from 1899, to the second
    return (size < 1e7) * sheet + (size >= 1e7) * unix


def read_recent(number: float) -> datetime | None:
    """A number among dates is a sheet's day or a Unix time, if that is near the present."""
    micros = from_number(number, "sheet") if 0 < number < 1e19 else 0.0
    if not RECENT[0] < 1970 + micros / YEAR < RECENT[1]:
        return None
    return (_EPOCH if number < 1e7 else _UTC_EPOCH) + micros * _MICROSECOND


def read_iso(text: str) -> datetime | None:
    """A short cut for the commonest form. None leaves the text to ``read_date``."""
    try:
        return datetime.fromisoformat(text) if _STRICT_ISO.fullmatch(text) else None
    except ValueError:
        return None


def read_date(text: str, day_first: bool | None = None) -> datetime | None:
    """Of text in lower case. 01/02/2024 needs ``day_first``."""
    match = next(filter(None, (form.fullmatch(text) for form in _FORMS)), None)
    if match is None or (match.re is _YEAR_LAST and day_first is None):
        return None
    parts = match.groupdict()
    day, month = parts.get("d", "1"), parts["m"] or str(3 * int(parts["q"]) - 2)
    if match.re is _YEAR_LAST and not day_first:
        day, month = month, day
    with contextlib.suppress(ValueError):
        return _at(int(parts["Y"]), _MONTHS.get(month) or int(month), int(day), parts)
    return None


def read_time_of_day(text: str) -> datetime | None:
    """On the first day of 1970, or on the next, as a timetable writes 24:10."""
    if match := _TIME_OF_DAY.fullmatch(text):
        days, hour = divmod(int(match["H"]), 24)
        with contextlib.suppress(ValueError):
            return _at(1970, 1, 1 + days, match.groupdict() | {"H": hour})
    return None


def _at(year: int, month: int, day: int, parts: dict[str, Any]) -> datetime:
    hour, minute, second, zone_hours, zone_minutes = (
        int(parts.get(name) or 0) for name in ("H", "M", "S", "zH", "zM")
    )
    if half := parts.get("half"):
        if not 1 <= hour <= 12:
            raise ValueError(hour)
        hour = hour % 12 + 12 * (half == "pm")
    zone = None
    if parts.get("utc") or parts.get("sign"):
        offset = timedelta(hours=zone_hours, minutes=zone_minutes)
        zone = timezone(-offset if parts["sign"] == "-" else offset)
    fraction = int((parts.get("f") or "")[:6].ljust(6, "0"))
    return datetime(year, month, day, hour, minute, second, fraction, zone)


def read_formatted(text: str, form: str) -> datetime | None:
    if "%f" in form:  # strptime stops at microseconds
        text = re.sub(r"([.,]\d{6})\d+", r"\1", text)
    try:
        if text.isdecimal() and len(text) + 1 == _width(form):  # as a number, it lost a zero
            text = "0" + text
        if not form.endswith(" %Z"):
            return datetime.strptime(text, form)
        text, _, zone = text.rpartition(" ")  # strptime knows only the machine's zone, and drops it
        return datetime.strptime(text, form[:-3]).replace(tzinfo=ZoneInfo(zone))
    except (ValueError, KeyError, OSError, re.error):
        return None


def fits_in_full(text: str, form: str) -> bool:
    """strptime would read 78841 as %y%m%d%H too, by taking one digit for some parts."""
    return _width(form) - len(text) in (0, form[:2] != "%Y") and bool(read_formatted(text, form))


def _width(form: str) -> int:
    return len(datetime(2000, 10, 10, 10, 10, 10).strftime(form))


def check_format(form: str) -> None:
    codes = re.findall(r"%(.?)", form)
    if not set(codes) <= set("aAbBcdfGHIjmMpSuUVwWxXyYzZ%"):
        raise ValueError(f"The date format {form!r} is not one that strptime knows.")


def formats_for(text: str) -> list[str]:
    """The usual strptime formats that read this text."""
    forms = (day + time for day in _DAY_FORMATS for time in _TIME_FORMATS)
    return [form for form in forms if read_formatted(text, form)][:2]


def looks_like_date(text: str) -> bool:
    """Even if it needs a format. A month such as 2011-12 could be anything."""
    return bool(
        _LIKE_A_DATE.fullmatch(text)
        or (len(text) > 8 and _FOUR_DIGITS.search(text) and read_date(text))
    )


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
