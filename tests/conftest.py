import gc
from pathlib import Path

import matplotlib
import pytest
from hypothesis import settings

matplotlib.use("Agg")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


def pytest_collection_finish() -> None:
    """Exempt the imported libraries from garbage collection, which would traverse them often."""
    gc.freeze()


@pytest.fixture
def shared_data() -> Path:
    """Third-party data without a licence, which cannot be part of the project."""
    directory = Path(__file__).parents[2] / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("needs third-party data that is not distributed with the project")
    return directory
