"""Prints docs/reference.md from the schemas of a build: `python scripts/reference.py BINARY`."""

import json
import subprocess
import sys
from typing import Any

Schema = dict[str, Any]
WORDS = {"string": "text", "integer": "whole number", "boolean": "true or false"}
INTRODUCTION = """# Every key

Generated from the types by `scripts/reference.py`. Required keys are in bold. The other pages explain how they work together.
"""


def choices(schema: Schema) -> list[Schema]:
    inner = schema.get("anyOf") or schema.get("oneOf")
    found = [own for each in inner for own in choices(each)] if inner else [schema]
    return [own for own in found if own.get("type") != "null"]


class Page:
    def __init__(self) -> None:
        self.sections: list[str] = []
        #: A mapping that turns up again is a link to its first section.
        self.titles: dict[str, str] = {}

    def section(self, title: str, schema: Schema) -> str:
        """Gives a link to it."""
        keys = {key: own for key, own in schema["properties"].items() if "const" not in own}
        tag = next((f"{key}: {own['const']}" for key, own in schema["properties"].items() if "const" in own), "")
        identity = json.dumps([tag, {key: own.get("description") for key, own in keys.items()}])
        if identity not in self.titles:
            self.titles[identity], place = f"{title} ({tag})" if tag else title, len(self.sections)
            self.sections.append("")
            rows = [self.row(title, key, own, key in schema.get("required", [])) for key, own in keys.items()]
            table = (
                "\n".join(["| Key | Value | Meaning |", "|---|---|---|", *rows]) if rows else "It has no other keys."
            )
            self.sections[place] = f"## {self.titles[identity]}\n\n{table}\n"
        anchor = "".join(c for c in self.titles[identity].lower().replace(" ", "-") if c.isalnum() or c in "-_")
        return f"[{tag.partition(': ')[2] or 'keys'}](#{anchor})"

    def value(self, title: str, schema: Schema) -> str:
        parts = []
        for own in choices(schema):
            kind = own.get("type", "any")
            kind = next(name for name in kind if name != "null") if isinstance(kind, list) else kind
            if "properties" in own:
                parts.append(self.section(title, own))
            elif "enum" in own or "const" in own:
                parts.extend(f"`{word}`" for word in own.get("enum", [own.get("const")]) if word is not None)
            elif kind == "array":
                parts.append(f"list of {self.value(title, own['items'])}")
            elif kind == "object" and isinstance(own.get("additionalProperties"), dict):
                parts.append(f"by name: {self.value(title, own['additionalProperties'])}")
            else:
                parts.append(WORDS.get(kind) or kind)
        return ", ".join(dict.fromkeys(parts))

    def row(self, title: str, key: str, schema: Schema, is_required: bool) -> str:
        aliases = ", ".join(f"`{alias}`" for alias in schema.get("x-aliases", []))
        meaning = " ".join(schema.get("description", "").split()) + (f" Also spelt {aliases}." if aliases else "")
        meaning = meaning.replace("|", "\\|").replace("[__", "\\[\\_\\_").strip()
        return (
            f"| {'**' * is_required}`{key}`{'**' * is_required} | {self.value(f'{title}.{key}', schema)} | {meaning} |"
        )


def reference(binary: str) -> str:
    page = Page()
    kinds = ("pipeline", "project", "workflow")
    schemas = {kind: json.loads(subprocess.check_output([binary, "schema", kind])) for kind in kinds}
    links = [page.section(kind, schema).replace("keys", f"A {kind} file", 1) for kind, schema in schemas.items()]
    return "\n".join([INTRODUCTION, " · ".join(links) + "\n", *page.sections])


if __name__ == "__main__":
    print(reference(sys.argv[1]), end="")
