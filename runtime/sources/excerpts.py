"""Which part of a video is wanted, and how its times and its crop are written."""

import re
from dataclasses import dataclass
from typing import Self

from onlearn.trainer.errors import SettingsError

TIME = re.compile(r"(?:(\d{1,4}):)??(?:(\d{1,6}):)?(\d{1,9}(?:[.,]\d+)?|\.\d+) ?s?")
THOUSANDS = re.compile(r"[1-9]\d{0,2},\d{3} ?s?")


@dataclass(frozen=True)
class Excerpt:
    start: float | None = None
    end: float | None = None
    fps: float | None = None
    crop: tuple[int, ...] | None = None

    @classmethod
    def of_flags(cls, start: str | None, end: str | None, fps: float | None, crop: str | None) -> Self:
        try:
            return cls(*parse_times(start, end, "--from", "--to"), fps, parse_crop(crop, "--crop"))
        except ValueError as error:
            raise SettingsError(str(error)) from error

    def flags(self) -> list[str]:
        """Those that were given."""
        values = {"--from": self.start, "--to": self.end, "--fps": self.fps, "--crop": self.crop}
        return [flag for flag, value in values.items() if value is not None]


WHOLE = Excerpt()


def parse_times(
    start: str | None, end: str | None, start_name: str, end_name: str
) -> tuple[float | None, float | None]:
    first, last = _seconds(start, start_name), _seconds(end, end_name)
    if last is not None and last <= (first or 0):
        raise ValueError(f"{end_name} is {end}, which is not after {start or 0}: give a later time")
    return first, last


def _seconds(text: str | None, name: str) -> float | None:
    if text is None:
        return None
    if THOUSANDS.fullmatch(text := text.strip()):
        raise ValueError(
            f"{name} is {text}, which can be read in two ways: "
            f"write {text.replace(',', '.')} or {text.replace(',', '')}"
        )
    match = TIME.fullmatch(text)
    parts = [float(part.replace(",", ".")) for part in match.groups() if part] if match else []
    if not parts or any(part >= 60 for part in parts[1:]):
        raise ValueError(
            f"{name} cannot be {text!r:.60}: write the time from the video's start, as 75.5 or 1:15.5"
        )
    return sum(part * 60**place for place, part in enumerate(reversed(parts)))


def parse_crop(text: str | None, name: str) -> tuple[int, ...] | None:
    if text is None:
        return None
    sides = re.split(r"\s*[,;]\s*|\s+", text.strip().strip("[]()").strip())
    if len(sides) != 4 or not all(side.isdecimal() and len(side) < 10 for side in sides):
        raise ValueError(f"{name} cannot be {text}: write x,y,width,height in whole pixels")
    return tuple(map(int, sides))


def timecode(seconds: float) -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
