"""A report as one self-contained HTML page, with no script and no external resource."""

from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from hazecast_edge import __version__
from hazecast_trainer.reports.blocks import Section, Tiles, Verdict
from hazecast_trainer.reports.charts import THEME

_TEMPLATES = Environment(
    loader=PackageLoader(__package__, "."),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["type_name"] = lambda block: type(block).__name__


def write_page(path: Path, title: str, subtitle: str, blocks: Sequence[Verdict | Tiles | Section]) -> None:
    """Render `blocks` with the template `page.html`, and write the result to `path`."""
    html = _TEMPLATES.get_template("page.html").render(
        title=title, subtitle=subtitle, blocks=blocks, theme=THEME, version=__version__
    )
    path.write_text(html, encoding="utf-8", errors="replace")
