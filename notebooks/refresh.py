"""Run the notebooks and store their outputs, without the explorer's frame of 0.7 MB per graph."""

import re
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient


def refresh_notebook(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, record_timing=False).execute()
    for cell in (cell for cell in notebook.cells if "outputs" in cell):  # warnings name local paths
        cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    for output in (output for cell in notebook.cells for output in cell.get("outputs", ())):
        if html := output.get("data", {}).get("text/html"):
            html = re.sub(r"<iframe.*</iframe><details>", "<details open>", html, flags=re.DOTALL)
            output.data["text/html"] = html
    nbformat.write(notebook, path)


if __name__ == "__main__":
    for path in [*map(Path, sys.argv[1:])] or sorted(Path(__file__).parent.glob("*.ipynb")):
        refresh_notebook(path)
