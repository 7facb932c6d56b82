"""A report to HTML that has no script and loads nothing. The template escapes all that it is given."""

import functools
from pathlib import Path

import jinja2

from rutile.torch import account


@functools.cache
def _templates() -> jinja2.Environment:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    templates = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    templates.filters.update(duration=account.duration, size=account.size, percent=account.percent)
    return templates


def render(is_whole_page: bool, **contents: object) -> str:
    return _templates().get_template("page.html").render(is_whole_page=is_whole_page, **contents)
