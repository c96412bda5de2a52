from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))


def summarize_outputs(notebook) -> tuple[int, list[str]]:
    """Return the number of images and the text written to standard error."""
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    messages = [output.text for output in outputs if output.get("name") == "stderr"]
    return sum("image/png" in output.get("data", ()) for output in outputs), messages


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_runs_and_is_stored_with_its_images(path, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(path, as_version=4)
    stored_image_count, messages = summarize_outputs(notebook)
    assert stored_image_count >= 2
    assert not messages
    assert "<iframe" not in path.read_text(encoding="utf-8"), "Store it with notebooks/refresh.py."
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    assert summarize_outputs(notebook)[0] == stored_image_count
