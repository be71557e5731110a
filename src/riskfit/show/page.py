"""A model as HTML: the markup that the report and the notebook view share."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from riskfit.errors import printable
from riskfit.model.record import FitRecord
from riskfit.show.summary import errors_line, model_answer, title
from riskfit.show.terms import USUAL_ROWS, coefficient_table, smooth_table
from riskfit.show.text import shortened, shortened_apart


def _as_text(value: object) -> object:
    """A value without the characters that reorder or hide text, which escaping lets through."""
    return value if isinstance(value, Markup) else printable(str(value))


_TEMPLATES = Environment(
    loader=PackageLoader("riskfit.show"),
    autoescape=True,
    finalize=_as_text,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(shortened=shortened, shortened_apart=shortened_apart)


def render_parts(template: str, **parts: Any) -> str:
    return _TEMPLATES.get_template(template).render(**parts)


def render(template: str, model: FitRecord, room: int, **more: Any) -> str:
    return render_parts(
        template,
        title=title(model),
        answer=model_answer(model),
        smooths=smooth_table(model),
        terms=coefficient_table(model, room),
        errors=errors_line(model),
        notes=model.notes,
        **more,
    )


def notebook_view(model: FitRecord) -> str:
    return render("notebook.html", model, USUAL_ROWS)
