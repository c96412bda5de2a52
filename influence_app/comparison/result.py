"""The base class of comparison results."""

from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from influence.output.display import Table

if TYPE_CHECKING:
    import pandas as pd

    from influence.explorer.page import Page

METHOD_DESCRIPTIONS = {
    "calibrated": "The default detector. It needs no choice of measure.",
    "pearson": "Linear correlation.",
    "kendall": "Rank correlation, for monotonic effects.",
    "spearman": "Rank correlation, for monotonic effects.",
    "distance_correlation": "A correlation of distances, for effects of any shape.",
    "mutual_information": "Shared information between binned values, for effects of any shape.",
    "knn_mutual_information": "Shared information, estimated from nearest neighbours.",
    "mic": "The maximal information coefficient: mutual information on the best grid.",
    "majority": "Accepts the pairs that more than half of the measures detect.",
    "cheap_first": "Adds measures in order of cost, until one adds no pair.",
    "learned": "Weights the measures' votes, with weights fitted on other systems.",
}


@dataclass(frozen=True)
class Comparison(ABC):
    """The result of a comparison.

    Attributes:
        rows: The metrics, as flat dictionaries.
        settings: The settings that produced them.
        notes: Remarks on how to interpret them.
    """

    rows: list[dict[str, Any]]
    settings: dict[str, Any]
    notes: list[str]

    @property
    def methods(self) -> list[str]:
        """The names of the compared methods, in the order of `rows`."""
        return list(dict.fromkeys(row["method"] for row in self.rows))

    def to_frame(self) -> pd.DataFrame:
        """Return `rows` as a DataFrame."""
        import pandas as pd

        return pd.DataFrame(self.rows)

    def to_dict(self) -> dict[str, Any]:
        """Return all fields as a dictionary."""
        return asdict(self)

    @abstractmethod
    def build_tables(self) -> list[Table]:
        """Return the result as tables of strings, for the terminal or a report."""

    @abstractmethod
    def recommend_method(self) -> str:
        """Return a few sentences on which method and which measure to use, and why."""

    @abstractmethod
    def add_sections(self, page: Page) -> None:
        """Append the charts and tables of the result to `page`."""

    def save_report(self, subject: str, path: Path) -> Path:
        """Write the charts, tables and settings to the HTML file `path`, and return `path`."""
        from influence.explorer.page import Page
        from influence_app.reports.files import write_page

        page = Page(f"The measures on {subject}", self.recommend_method())
        self.add_sections(page)
        page.add_heading("Methods")
        page.add_text(" ".join(self.notes))
        page.add_definitions(
            {name: text for name, text in METHOD_DESCRIPTIONS.items() if name in self.methods}
        )
        page.add_settings(self.settings, "Settings of the comparison")
        return write_page(path, page)
