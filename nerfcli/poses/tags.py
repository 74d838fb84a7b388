"""What a photograph's EXIF tags say of its lens and its place. A tag that makes no sense counts as absent."""

import math

from PIL import ExifTags, Image

_FULL_FRAME_DIAGONAL = math.hypot(36, 24)
Tag, Gps = ExifTags.Base, ExifTags.GPS


def device(exif: Image.Exif) -> tuple[str, ...]:
    """Differs between cameras, between a phone's lenses, and between settings of a zoom."""
    details = exif.get_ifd(ExifTags.IFD.Exif)
    lens = (details.get(tag) for tag in (Tag.LensModel, Tag.FocalLength, Tag.FocalLengthIn35mmFilm))
    return tuple(map(str, (exif.get(Tag.Make), exif.get(Tag.Model), *lens)))


def focal_pixels(exif: Image.Exif, size: tuple[int, int]) -> float | None:
    equivalent = exif.get_ifd(ExifTags.IFD.Exif).get(Tag.FocalLengthIn35mmFilm)
    if not isinstance(equivalent, int) or not 5 <= equivalent <= 400:
        return None
    return equivalent / _FULL_FRAME_DIAGONAL * math.hypot(*size)


def gps(exif: Image.Exif) -> tuple[float, float, float] | None:
    """Latitude, longitude and altitude."""
    tags = exif.get_ifd(ExifTags.IFD.GPSInfo)
    try:
        latitude = _degrees(tags[Gps.GPSLatitude]) * (-1 if tags.get(Gps.GPSLatitudeRef) == "S" else 1)
        longitude = _degrees(tags[Gps.GPSLongitude]) * (-1 if tags.get(Gps.GPSLongitudeRef) == "W" else 1)
        altitude = float(tags[Gps.GPSAltitude]) * (-1 if tags.get(Gps.GPSAltitudeRef) in (1, b"\x01") else 1)
    except (KeyError, TypeError, ValueError):
        return None
    # A receiver without a fix writes zeros.
    is_a_place = abs(latitude) <= 90 and abs(longitude) <= 180 and math.isfinite(altitude) and (latitude or longitude)
    return (latitude, longitude, altitude) if is_a_place else None


def _degrees(parts: tuple) -> float:
    degrees, minutes, seconds = map(float, parts)
    return degrees + minutes / 60 + seconds / 3600
