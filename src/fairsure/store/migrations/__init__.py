"""Opening what earlier releases stored. No other code knows their formats."""

from collections.abc import Iterable
from pathlib import Path

from fairsure.records import from_json
from fairsure.store.files import FORMAT_VERSION, Json, read_json, read_record
from fairsure.store.migrations import format1, format2
from fairsure.store.migrations.records import (
    upgrade_checkpoints,
    upgrade_code_labels,
    upgrade_records,
)
from fairsure.store.migrations.rekey import carried_over, policies_in, stored_plans
from fairsure.store.origin import ORIGIN, Origin

BEFORE_UNITS = {"data.unit": ""}  # every row stood alone, and nobody was asked


def holds_a_study(folder: Path) -> bool:
    """Whether any release has run a study in this folder."""
    return (folder / ORIGIN).exists() or format1.began(folder)


def predates_idle_keys(config: Json, origin: Origin) -> bool:
    """Whether a config or its study is from before keys with no effect were refused."""
    return "skews" not in origin.defaults or int(config.get("format_version", FORMAT_VERSION)) < 4


def kept_audit_defaults(stored: Json, asked: Json) -> tuple[Json, list[str]]:
    """The earlier defaults that an audit keeps when it is run again, and a warning about them."""
    if stored.get("unit", "") != "" or asked["unit"] is not None:
        return {}, []
    return {"unit": ""}, [
        "This audit takes all rows to be independent, as the release that began it did. To decide "
        "anew, change a goal or give another --out."
    ]


def _format(folder: Path) -> int:
    return read_json(folder / ORIGIN)["format_version"] if (folder / ORIGIN).exists() else 1


def stored_origin(folder: Path, plugins: Iterable[Path]) -> Origin:
    """A begun study's origin in the present format. It writes nothing, so a dry run can ask."""
    if _format(folder) == FORMAT_VERSION:
        return read_record(folder / ORIGIN, Origin)
    saved: Json = read_json(folder / ORIGIN) if (folder / ORIGIN).exists() else {"format": 1}
    plans = stored_plans(folder)
    if _format(folder) >= 3:
        defaults = BEFORE_UNITS | saved["defaults"]
        policies = policies_in(folder, plans, saved.get("policies", {}))
        return from_json(Origin, saved | {"defaults": defaults, "policies": policies})
    began = format1.ORIGIN if saved["format"] == 1 else format2.ORIGIN
    defaults = BEFORE_UNITS | began["defaults"] | saved.get("defaults", {})
    defaults = {path: value for path, value in defaults.items() if path != "model.as_declared"}
    kept = carried_over(folder, plans, list(plugins))
    return from_json(Origin, began | kept | {"defaults": defaults})


def upgrade(folder: Path, plugins: Iterable[Path]) -> None:
    """Bring a study's folder to the present format, once.

    Each step replaces whole files and can be repeated. The origin is written last, so after a kill
    the next run takes the upgrade up again.
    """
    if _format(folder) == FORMAT_VERSION:
        return
    origin = stored_origin(folder, plugins)
    if _format(folder) < 3:
        upgrade_records(folder)
        upgrade_checkpoints(folder, stored_plans(folder))
        upgrade_code_labels(folder)
    origin.save(folder)
