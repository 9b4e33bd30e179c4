"""The report's page: one HTML file that works offline."""

from __future__ import annotations

from pathlib import Path

from jinja2 import Environment, FileSystemLoader

from triton_compat.reports.model import Results


def render(results: Results, folder: Path) -> str:
    templates = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True)
    return templates.get_template("page.html").render(results=results)
