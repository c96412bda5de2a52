"""`coordinated` with 100 and with 1,000 cameras: 30,000 steps, with the final detection."""

import json
import sys
import tempfile
from pathlib import Path

import scenarios
from benchmarks.processes import measure_command


def measure_city(cameras: int) -> float:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "summary.json")
        seconds, megabytes = measure_command(
            sys.executable, "-m", __spec__.name, str(cameras), str(path)
        )
        run = json.loads(path.read_text())
    found, false = run["found_pairs"], run["false_pairs"]
    print(
        f"{cameras} cameras: {seconds:.1f} s, {megabytes:,.0f} MB (target 4,000), "
        f"false discoveries {false / (found + false):.3f} (target 0.1), "
        f"recall {found / (found + run['missed_pairs']):.2f}, "
        f"score {run['score']:.3f} of the optimum ({run['optimum_kind']})",
        flush=True,
    )
    return seconds


if __name__ == "__main__":
    if sys.argv[1:]:
        run = scenarios.run("city", cameras=int(sys.argv[1]), learner="coordinated", seed=1000)
        Path(sys.argv[2]).write_text(json.dumps(run.summary))
    else:
        measure_city(6)  # fills the cache of compiled code
        small, large = measure_city(100), measure_city(1000)
        print(f"time ratio: {large / small:.1f} (target 15)")
