"""Rendering of the HTML pages."""

from typing import Any


def render_html(package: str, path: str, **context: Any) -> str:
    """Render the template at `path` inside `package`, with all text escaped."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(path).render(**context)
