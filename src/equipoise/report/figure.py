"""A finished figure, which shows in a notebook and is saved without a browser."""

import json
import os
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any

from equipoise.errors import OptionError
from equipoise.report.output import write_files
from equipoise.report.summary import Part
from equipoise.report.theme import THEME

_SCREEN_PPI = 96


@dataclass(frozen=True, eq=False, repr=False)
class Figure(Part):
    """A figure. It has no title in it, since a journal sets the `caption` apart."""

    spec: str  # Vega-Lite, with its data.
    caption: str

    @classmethod
    def of(cls, chart: Any, caption: str) -> "Figure":
        """The figure of an Altair chart, in Equipoise's theme wherever the chart has no setting of its own.

        Args:
            chart: Any Altair chart, such as another figure's `chart` after changes.
            caption: What it shows, in a sentence or two.
        """
        spec = chart.to_dict(validate=False)
        config = {**THEME}
        for name, own in spec.get("config", {}).items():
            if name != "view" or "stroke" in own:  # Altair always adds a default size for the view.
                config[name] = {**THEME.get(name, {}), **own} if isinstance(own, dict) else own
        return cls(json.dumps(spec | {"config": config}, allow_nan=False), caption)

    @property
    def chart(self) -> Any:
        """The Altair chart, to restyle or combine with others."""
        import altair as alt

        return alt.Chart.from_json(self.spec)

    def svg(self) -> str:
        """The figure as SVG."""
        import vl_convert

        return vl_convert.vegalite_to_svg(self.spec, allowed_base_urls=[])

    def save(self, path: str | os.PathLike[str], *, dpi: float = 300) -> Path:
        """Write the figure to a file.

        Args:
            path: Its ending chooses the format: `.svg`, `.png` or `.pdf`.
            dpi: The resolution of a PNG, from 30 to 1,200. The other formats have none.
        """
        import vl_convert

        path = Path(path)
        if not (isinstance(dpi, int | float) and 30 <= dpi <= 1200):
            raise OptionError(f"dpi={dpi!r} is not from 30 to 1,200.", "Journals usually ask for 300 or 600.")
        content: str | bytes
        match path.suffix.lower():
            case ".svg":
                content = self.svg()
            case ".png":
                content = vl_convert.svg_to_png(self.svg(), scale=72 / _SCREEN_PPI, ppi=dpi)
            case ".pdf":
                content = vl_convert.svg_to_pdf(self.svg())
            case _:
                raise OptionError(f"Cannot tell the format of {path.name!r}.", "End its name in .svg, .png or .pdf.")
        write_files({path: content})
        return path

    def text(self) -> str:
        return f"Figure: {self.caption}"

    def html(self) -> str:
        return f"<figure>{self.svg()}<figcaption>{escape(self.caption)}</figcaption></figure>"

    def __repr__(self) -> str:
        return f'{self.text()}\nWrite it to a file with .save("figure.pdf").'

    def _repr_svg_(self) -> str:
        return self.svg()
