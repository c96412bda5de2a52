"""Write a controller's history as log.parquet, in blocks that need little memory."""

from pathlib import Path

from learners.controller import MultiAgentController
from learners.controller.history import ProbabilitySource

ROWS_PER_BLOCK = 1_000_000


def write_log(controller: MultiAgentController, directory: Path) -> None:
    """Write a row per step and agent, without the probabilities of the actions."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    history = controller.history
    agents = [
        agent._replace(probability_source=ProbabilitySource.UNKNOWN)
        for agent in controller.pool.list_metadata()
    ]
    block_steps = max(1, ROWS_PER_BLOCK // len(agents))
    if history.episode_starts or "observations" in history.optional_tables:
        block_steps = max(1, history.step_count)  # their columns can differ between blocks

    def build_block(start: int) -> pa.Table:
        log = history.to_log(agents, slice(start, start + block_steps))
        return pa.Table.from_pandas(log.to_frame(), preserve_index=False)

    first_block = build_block(history.oldest_step)
    with pq.ParquetWriter(directory / "log.parquet", first_block.schema) as writer:
        writer.write_table(first_block)
        for start in range(history.oldest_step + block_steps, history.step_count, block_steps):
            writer.write_table(build_block(start).cast(first_block.schema))
