"""The entry point, which registers the commands and converts input errors to exit code 2."""

import io
import sys

import typer

from influence_app.commands.compare import compare_methods
from influence_app.commands.detect import detect_graph
from influence_app.commands.listing import list_names
from influence_app.commands.report import report_run
from influence_app.commands.reproduce import reproduce_paper
from influence_app.commands.resume import resume_run
from influence_app.commands.run import run_scenario
from influence_app.commands.sweep import run_sweep

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command("run")(run_scenario)
app.command("resume")(resume_run)
app.command("detect")(detect_graph)
app.command("compare")(compare_methods)
app.command("report")(report_run)
app.command("reproduce")(reproduce_paper)
app.command("sweep")(run_sweep)
app.command("list")(list_names)


@app.callback()
def initialize_command(context: typer.Context) -> None:
    """Find whose configuration influences whose reward, and let learners act on it."""
    if "--help" not in sys.argv:
        from influence_app.startup import import_command_modules, register_compilation_notice

        import_command_modules(context.invoked_subcommand or "")
        register_compilation_notice()
        from influence.progress import show_progress

        context.with_resource(show_progress())


def main() -> None:
    """Run the command. An InputError or OSError is printed without a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may not cover an agent's name
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app()
    except Exception as error:
        from influence.errors import InputError

        if not isinstance(error, InputError | OSError):
            raise
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
