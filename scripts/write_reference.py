"""Write the generated pages of docs/reference and the config's schema: `make reference`.

They are committed, so that the manual reads as plain files. A test keeps them current.
"""

import json
import typing
from pathlib import Path

import griffe
import typer.main
from pydantic import BaseModel

from fairsure.cli import app
from fairsure.decision.goals import Goal
from fairsure.report.captions import CAPTIONS
from fairsure.study.config import schema
from fairsure.study.config.load import json_schema

ROOT = Path(__file__).parents[1]
NOTICE = "`make reference` generates this page from the code."
CONFIG_SECTIONS = {
    "The study": schema.Study,
    "A setup": schema.Setup,
    "`data`": schema.DataConfig,
    "`model`": schema.ModelConfig,
    "`training`": schema.TrainingConfig,
    "`balanced`": schema.BalancedOverrides,
    "`grid`": schema.Grid,
    "`cluster`": schema.Cluster,
}
FILE_BY_FIGURE = {
    "across_setups": "tradeoff",
    "against_skew": "skew",
    "reliability_diagram": "calibration",
}


def table(columns: list[str], rows: list[list[str]]) -> str:
    """Lay out a Markdown table."""
    lines = [columns, ["---"] * len(columns), *rows]
    return "\n".join(f"| {' | '.join(' '.join(cell.split()) for cell in line)} |" for line in lines)


def plain(text: str) -> str:
    """Escape a help text, which is not Markdown."""
    return text.replace("*", r"\*").replace("<", "&lt;").replace("[", r"\[")


def commands_page() -> str:
    """Describe every command with its arguments and options."""
    parts = [
        "# Commands",
        f"{NOTICE} The exit status is 1 for an error, 2 for a wrong command line, and 3 for a "
        "check that failed.",
    ]
    for name, command in typer.main.get_command(app).commands.items():
        rows = []
        for parameter in command.params:
            spelling = " / ".join([*parameter.opts, *parameter.secondary_opts])
            if not spelling.startswith("-"):
                spelling = spelling.upper()
            elif not parameter.is_flag:
                spelling += f" {parameter.metavar or 'NUMBER'}"
            text = parameter.help or ""
            if parameter.required:
                text += " Required."
            elif parameter.default and "[default" not in text:
                text += f" [default: {parameter.default}]"
            rows.append([f"`{spelling}`", plain(text)])
        parts += [f"## fairsure {name}", plain(command.help)]
        if rows:
            parts.append(table(["Option", "Meaning"], rows))
    return "\n\n".join(parts) + "\n"


def config_page() -> str:
    """Describe every key of a config, from the docstring under its field."""
    module = griffe.load(schema.__name__, search_paths=[ROOT / "src"])
    parts = ["# Config keys", f"{NOTICE} [Writing a config](../config.md) is the guide."]
    for title, section in CONFIG_SECTIONS.items():
        rows = []
        for key, field in section.model_fields.items():
            if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
                rows.append([f"`{key}`", "", f"See [below](#{key})."])
                continue
            if key in Goal.known():
                meaning = "This is a [goal](../goals.md)."
            else:
                meaning = module[section.__name__][key].docstring.value
            if typing.get_origin(field.annotation) is typing.Literal:
                meaning += f" One of: {', '.join(typing.get_args(field.annotation))}."
            has_default = not field.is_required() and field.default not in (None, [], {})
            rows.append(
                [f"`{key}`", f"`{json.dumps(field.default)}`" if has_default else "", meaning]
            )
        parts += [f"## {title}", section.__doc__, table(["Key", "Default", "Meaning"], rows)]
    return "\n\n".join(parts) + "\n"


def views_page() -> str:
    """List the tables and figures with their captions."""
    parts = [
        "# Tables and figures",
        f"{NOTICE} A name may end in its test set or its coverage, and with several setups begins "
        "with the setup's. The paper's study numbers its own.",
    ]
    for kind, captions in CAPTIONS.items():
        rows = [[f"`{FILE_BY_FIGURE.get(name, name)}`", text] for name, text in captions.items()]
        parts += [f"## {kind.capitalize()}", table(["Name", "Shows"], rows)]
    return "\n\n".join(parts) + "\n"


def generated_files() -> dict[Path, str]:
    """Return the text of each generated file."""
    return {
        ROOT / "docs/reference/commands.md": commands_page(),
        ROOT / "docs/reference/config.md": config_page(),
        ROOT / "docs/reference/views.md": views_page(),
        ROOT / "workflow/schemas/config.schema.json": json.dumps(json_schema(), indent=1) + "\n",
    }


if __name__ == "__main__":
    for path, text in generated_files().items():
        path.write_text(text, encoding="utf-8")
