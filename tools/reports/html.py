"""Fills the templates of the HTML pages. Every value is escaped on its way in."""

from importlib import metadata
from typing import Any

from weftcore.golden.spec.errors import Error
from weftcore.sim.requirements import missing
from weftcore.text import in_joules, printable


def require_page_libraries() -> None:
    if reason := missing("jinja2", "matplotlib"):
        raise Error(f"--html: {reason}")


def render(template: str, **values: Any) -> bytes:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("weftcore.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "printable": printable,
        "number": "{:,.0f}".format,
        "joules": in_joules,
        "percent": "{:.1%}".format,
    }
    page = environment.get_template(template)
    return page.render(version=metadata.version("weftcore"), **values).encode()
