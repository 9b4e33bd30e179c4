"""Draws the report's page, which is one HTML file that works offline.

Jinja2 draws the first screen. The table, the open cell and the plots are drawn by the scripts, from JSON in the page.
"""

from __future__ import annotations

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup
from msgspec.structs import replace

from triton_compat.core import wording
from triton_compat.core.model import Results
from triton_compat.reports.analysis import baseline, completeness, names, summary
from triton_compat.reports.analysis.speed import change, ratio
from triton_compat.reports.analysis.standing import weigh
from triton_compat.reports.merge import spread
from triton_compat.reports.pin import pin
from triton_compat.reports.render import by_kernel, labels, measured, speed, targets
from triton_compat.reports.render.grid import lay_out
from triton_compat.reports.render.page import bars, kernels
from triton_compat.reports.render.page.details import pack_details
from triton_compat.reports.render.page.table import column_key, describe_table

HERE = Path(__file__).parent
# Bytes for the page's JSON: up to 50,000 cells, the whole page stays under 15 MB.
SMALLEST_ROOM = 14_000_000
ROOM_FOR_A_CELL = SMALLEST_ROOM // 50_000
MOST_ADVISED = 20  # groups on the first screen. An open cell always has its advice.
STYLES = ("base.css", "overview.css", "table.css", "kernels.css", "panel.css")
SCRIPTS = (
    "dom.js",
    "data.js",
    "state.js",
    "table.js",
    "kernels.js",
    "chart.js",
    "plots.js",
    "lists.js",
    "panel.js",
    "choices.js",
    "main.js",
)


def render(results: Results, folder: Path) -> str:
    results = replace(results, results=spread(results.results))
    grid = lay_out(results)
    groups = summary.failure_groups(results)
    kernel_rows = kernels.in_order(by_kernel.kernel_rows(results, grid), grid)
    table = describe_table(results, grid, groups, kernel_rows)
    table_json = _embedded(table)
    room = max(SMALLEST_ROOM, ROOM_FOR_A_CELL * len(results.results)) - len(table_json)
    templates = Environment(
        loader=FileSystemLoader(HERE / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals.update(labels=labels, measured=measured, wording=wording, by_kernel=by_kernel)
    templates.globals.update(column_key=column_key, place=names.place, change=change, ratio=ratio)
    templates.tests["moved"] = measured.has_moved
    return templates.get_template("page.html").render(
        results=results,
        grid=grid,
        groups=groups,
        names=labels.names(grid.environments),
        failing_verdicts=[verdict for verdict, mark in labels.MARKS.items() if mark.standing == "fails"],
        standings=weigh(results).columns,
        cautions=summary.cautions(results),
        missing_names=names.missing(results),
        unreached=summary.unreached(results),
        pin=None if completeness.is_lone_shard(results) else pin(results),
        changes=baseline.by_change(results.comparison) if results.comparison else {},
        noteworthy=baseline.noteworthy(results.comparison) if results.comparison else [],
        dropped=baseline.dropped(results),
        advice={group.key: labels.what_to_try(group, results) for group in groups[:MOST_ADVISED]},
        judged=by_kernel.judged(results.results),
        lists_launches=any(cell.launch_list for cell in results.results),
        accounts=list(zip(speed.accounts(results), bars.charts(results), strict=True)),
        cards=table["targets"],
        by_target=targets.standings(results) if len(table["targets"]) > 1 else {},
        libraries=targets.libraries(results),
        has_plots=bool(table["highlights"]),
        table=table_json,
        details=_embedded(pack_details(results, grid, groups, kernel_rows, folder, room)),
        styles=_joined("styles", STYLES),
        scripts=_joined("scripts", SCRIPTS),
    )


def _embedded(data: object) -> Markup:
    return htmlsafe_json_dumps(data, separators=(",", ":"))


def _joined(kind: str, names: tuple[str, ...]) -> Markup:
    return Markup("\n".join((HERE / kind / name).read_text(encoding="utf-8") for name in names))
