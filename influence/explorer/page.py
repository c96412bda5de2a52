"""The HTML page builder. It escapes all content, except the argument of `add_html`."""

import base64
import gzip
import hashlib
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import is_dataclass
from functools import cache
from html import escape
from importlib.metadata import version
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from influence.explorer.charts import Chart

SIGNATURE = "mutual-influence report"
MAX_ROWS = 20_000
_SCRIPTS = ("dom.js", "tables.js", "charts.js", "details.js", "network.js", "explorer.js")
_LIBRARY_FILES = ("bokeh.min.js", "bokeh-api.min.js")
_UNSET_VALUES = ("None", "{}", "[]", "()")


def _read_asset(name: str) -> str:
    return (files("influence.explorer") / "assets" / name).read_text(encoding="utf-8")


def _hash_script(script: bytes) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script).digest()).decode()}'"


@cache
def _pack_library() -> tuple[str, str]:
    """Return BokehJS, compressed and in base64, and its hash. Importing bokeh would take 1 s."""
    spec: Any = find_spec("bokeh")
    directory = Path(spec.origin).parent / "server" / "static" / "js"
    script = b"\n".join((directory / name).read_bytes() for name in _LIBRARY_FILES)
    return base64.b64encode(gzip.compress(script, 6, mtime=0)).decode(), _hash_script(script)


def _convert_for_json(value: Any) -> Any:
    """Convert records and arrays. Floats keep 7 digits, and become None if they are not finite."""
    match value:
        case str() | int() | None:
            return value
        case float():
            return float(f"{value:.7g}") if math.isfinite(value) else None
        case list() | tuple():
            return [*map(_convert_for_json, value)]
        case dict():
            return {key: _convert_for_json(item) for key, item in value.items()}
        case _ if is_dataclass(value):
            return _convert_for_json(vars(value))
        case _ if hasattr(value, "__array__"):
            return _convert_for_json(np.asarray(value).tolist())
    return str(value)


class Page:
    """A self-contained HTML page. Sections appear in the order in which they are added."""

    def __init__(self, title: str, conclusion: str) -> None:
        self.title, self.conclusion = title, conclusion
        self._fragments: list[str] = []
        self._headings: list[str] = []
        self._components: list[Any] = []
        self._scripts = [*map(_read_asset, _SCRIPTS)]

    def add_html(self, html: str) -> None:
        """Append trusted HTML without escaping it."""
        self._fragments.append(html)

    def add_heading(self, title: str) -> None:
        self.add_html(f'<h2 id="section-{len(self._headings)}" tabindex="-1">{escape(title)}</h2>')
        self._headings.append(title)

    def add_text(self, paragraph: str) -> None:
        if paragraph:
            self.add_html(f"<p>{escape(paragraph)}</p>")

    def add_definitions(self, definitions: Mapping[str, str], css_class: str = "terms") -> None:
        items = (
            f"<div><dt>{escape(term)}</dt><dd>{escape(text)}</dd></div>"
            for term, text in definitions.items()
        )
        self.add_html(f'<dl class="{css_class}">{"".join(items)}</dl>')

    def add_script(self, script: str) -> None:
        """Add a script that registers a further kind of component in `COMPONENTS`."""
        self._scripts.append(script)

    def add_component(self, kind: str, data: Any, html: str = "") -> None:
        """Append an element with the trusted content `html`, which `COMPONENTS[kind]` fills."""
        self.add_html(f'<div data-component="{kind}">{html}</div>')
        self._components.append(data)

    def add_explorer(self, data: Any) -> None:
        self.add_component("explorer", data, _read_asset("explorer.html"))

    def add_charts(self, charts: Iterable[Chart]) -> None:
        """Append charts, side by side where the width allows it."""
        self.add_component("charts", list(charts))

    def add_table(
        self,
        title: str,
        header: Sequence[str],
        rows: Iterable[Iterable[Any]],
        agent_columns: Sequence[str] = (),
    ) -> None:
        """Append a table. A name in one of `agent_columns` selects that agent in the explorer."""
        all_rows = [[*row] for row in rows]
        if len(all_rows) > MAX_ROWS:
            title += f" (first {MAX_ROWS:,} of {len(all_rows):,}; --json has all)"
        data = {"title": title, "header": header, "rows": all_rows[:MAX_ROWS]}
        self.add_component("table", data | {"agent_columns": agent_columns})

    def add_settings(self, settings: Mapping[str, Any], title: str) -> None:
        """Append a collapsed table of the settings that have a value."""
        rows = ([key, str(value)] for key, value in settings.items())
        self.add_html(f"<details><summary>{escape(title)}</summary>")
        self.add_table("", ("setting", "value"), (r for r in rows if r[1] not in _UNSET_VALUES))
        self.add_html("</details>")

    def render_html(self) -> str:
        library, library_hash = _pack_library()
        script = "\n".join([*self._scripts, "startPage();"])
        data = json.dumps(_convert_for_json(self._components), separators=(",", ":"))
        # Buttons, because a link to a fragment would navigate a notebook's frame away.
        navigation = (
            f'<button class="link" data-section="section-{index}">{escape(title)}</button>'
            for index, title in enumerate(self._headings)
        )
        return _read_asset("page.html").format(
            signature=SIGNATURE,
            allowed_scripts=f"{_hash_script(script.encode())} {library_hash}",
            title=escape(self.title),
            conclusion=escape(self.conclusion),
            navigation="".join(navigation),
            style=_read_asset("page.css"),
            body="\n".join(self._fragments),
            version=version("mutual-influence"),
            data=data.replace("<", r"\u003c"),
            library=library,
            script=script,
        )
