"""Size limits of a log. Each is checked before the corresponding memory is allocated."""

from influence.errors import InputError

MAX_ROWS = 50_000_000
MAX_CELLS = 400_000_000
MAX_AGENTS = 10_000
MAX_COMPONENTS = 64
MAX_STATE_COLUMNS = 256
MAX_LEVELS = 1_000

# The Log stores a dense agents x steps grid. Above this size, a minimum density is required.
_DENSITY_CHECK_SIZE = 20_000_000
_MIN_DENSITY = 0.02


def get_max_rows(column_count: int) -> int:
    return min(MAX_ROWS, MAX_CELLS // max(1, column_count))


def check_table(row_count: int, column_count: int) -> None:
    if row_count > get_max_rows(column_count):
        raise InputError(
            f"The log has more than {get_max_rows(column_count):,} rows, "
            f"the limit for {column_count} columns. Keep fewer steps, agents or columns."
        )


def check_bytes(byte_count: int) -> None:
    if byte_count > 8 * MAX_CELLS:
        raise InputError(
            f"The arrays take {byte_count:,} bytes; the limit is {8 * MAX_CELLS:,}. "
            "Keep fewer steps, agents or arrays."
        )


def check_agents(agent_count: int) -> None:
    if agent_count > MAX_AGENTS:
        raise InputError(
            f"The log names {agent_count:,} agents; the limit is {MAX_AGENTS:,}. "
            "Check that --agent is the right column, or keep a part of the system."
        )


def check_grid(agent_count: int, step_count: int, filled_count: int, column_count: int) -> None:
    """Reject an agents x steps grid that is too large, or too sparse given `filled_count` rows."""
    grid_size = agent_count * step_count
    if grid_size > _DENSITY_CHECK_SIZE and filled_count < _MIN_DENSITY * grid_size:
        raise InputError(
            f"The log has {agent_count:,} agents and {step_count:,} steps, but only "
            f"{filled_count:,} rows: hardly any agents share a step. Check that --agent and --step "
            "are the right columns, and that agents keep their names across episodes."
        )
    if grid_size * column_count > MAX_CELLS:
        raise InputError(
            f"{agent_count:,} agents x {step_count:,} steps x {column_count} columns exceeds the "
            f"limit of {MAX_CELLS:,} cells. Name the components with --config, or keep fewer steps."
        )


def check_components(agent: object, component_count: int, state_count: int) -> None:
    for count, limit, description, flag in (
        (component_count, MAX_COMPONENTS, "components", "--config"),
        (state_count, MAX_STATE_COLUMNS, "state columns", "--state"),
    ):
        if count > limit:
            raise InputError(
                f"Agent {agent!r} has {count} {description}; the limit is {limit}. "
                f"Name fewer with {flag}."
            )
