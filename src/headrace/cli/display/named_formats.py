"""The named formats of `jobs`: those built in, and the user's own."""

import os

from headrace.client.files import read_text
from headrace.errors import FormatError

_OPENING = "{id.f58:>12} ?:{queue:<8.8} +:{username:<8} {name:<10.10+} "
_CLOSING = "{ntasks:>6} {nnodes:>6h} {contextual_time!F:>8h} {contextual_info}"
_BUILT_IN = {
    "default": _OPENING + "{status_abbrev:>2.2} " + _CLOSING,
    "cute": _OPENING + "{status_emoji:>6} " + _CLOSING,
    "long": _OPENING + "{status:>9.9} {ntasks:>6} {nnodes:>6h} {t_submit!d:%b%d %R::>12} "
    "{t_remaining!F:>12h} {contextual_time!F:>8h} {contextual_info}",
    "deps": "{id.f58:>12} ?:{queue:<8.8} {name:<10.10+} {urgency:<3} {priority:<12} "
    "{state:<8.8} {dependencies}",
    "endreason": _OPENING + "{status_abbrev:>2.2} {t_inactive!d:%b%d %R::>12h} {inactive_reason}",
}
# A user's own format of one of these names comes first, since it may be older than ours.
_ADDED = {
    "commands": "{id.f58:>12} {name:<10.10+} ?:{cc:>5} {status_abbrev:>2.2} "
    "{contextual_time!F:>8h} ?+:{output:<6h} {command}",
}


def format_string(name_or_format: str | None) -> str:
    text = name_or_format or os.environ.get("FLUX_JOBS_FORMAT_DEFAULT") or "default"
    if "{" in text:
        return text
    formats = _BUILT_IN if text in _BUILT_IN else all_formats()
    if text not in formats:
        known = f"known: {', '.join(formats)}; fields go in braces, as in '{{id.f58}} {{command}}'"
        raise FormatError(f"there is no format {text!r}; {known}")
    return formats[text]


def all_formats() -> dict[str, str]:
    import tomllib

    home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    formats: dict[str, str] = {}
    for path in (f"{home}/flux/flux-jobs.toml", f"{home}/headrace/jobs.toml"):
        try:
            tables = (
                tomllib.loads(read_text(path)).get("formats", {}) if os.path.exists(path) else {}
            )
            formats |= {name: str(table["format"]) for name, table in tables.items()}
        except tomllib.TOMLDecodeError as error:
            raise FormatError(f"{path}: {error}") from None
        except (KeyError, TypeError, AttributeError):
            raise FormatError(f"{path}: each [formats.NAME] needs a key `format`") from None
    return _BUILT_IN | _ADDED | formats | _BUILT_IN
