"""`influence list`: print the names and settings that the other commands accept."""

from typing import Any

from influence_app.terminal import JsonFlag, print_json, print_table


def list_names(json: JsonFlag = False) -> None:
    """List the scenarios, learners, detectors and measures, and what --set takes."""
    from influence.detectors import DETECTORS
    from influence.measures import MEASURES
    from learners.controller.factory import LEARNERS
    from scenarios import SCENARIOS

    names = {
        "scenarios": {name: scenario.description for name, scenario in SCENARIOS.items()},
        "learners": LEARNERS,
        "detectors": DETECTORS,
        "measures": {
            name: (measure.__doc__ or "").partition("\n")[0] for name, measure in MEASURES.items()
        },
    }
    settings = _describe_settings()
    if json:
        print_json(names | {"settings": settings})
        return
    for title, entries in names.items():
        print_table(title.capitalize(), ["name", "description"], entries.items())
    rows = (
        [setting["key"], ", ".join(setting["scenarios"]), setting["meaning"]]
        for setting in settings
    )
    print_table("What --set takes", ["key", "scenarios", "meaning"], rows)


def _describe_settings() -> list[dict[str, Any]]:
    from typing import Literal, get_args, get_origin

    from scenarios import SCENARIOS

    scenarios_by_setting: dict[tuple[str, str], list[str]] = {}
    for name, scenario in SCENARIOS.items():
        for key, field in scenario.settings.model_fields.items():
            annotations = (field.annotation, *get_args(field.annotation))
            choices = [
                choice
                for annotation in annotations
                if get_origin(annotation) is Literal
                for choice in get_args(annotation)
            ]
            description = (field.description or "") + (
                f" ({', '.join(choices)})" if choices else ""
            )
            scenarios_by_setting.setdefault((key, description), []).append(name)
    return [
        {
            "key": key,
            "scenarios": ["all"] if len(names) == len(SCENARIOS) else names,
            "meaning": text,
        }
        for (key, text), names in scenarios_by_setting.items()
    ]
