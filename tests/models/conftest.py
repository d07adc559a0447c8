import csv
import json

import pytest

from tests.conftest import Project


class Warehouse(Project):
    """A project whose entities read `staging/<name>`."""

    def declare(self, entities, models, **more):
        listed = [{"name": name, "source": {"name": "in"}, "settings": settings} for name, settings in entities.items()]
        project = {"name": "test", "sources": [{"name": "in", "type": "staging"}], "entities": listed, "models": models}
        (self.root / "headwater.yaml").write_text(json.dumps(project | more))

    def deliver(self, entity, file_name, rows):
        (self.root / "staging" / entity).mkdir(parents=True, exist_ok=True)
        with (self.root / "staging" / entity / file_name).open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)

    def build(self, *arguments):
        return {
            model["name"]: model for model in json.loads(self.command("run", "--json", *arguments).stdout)["models"]
        }


@pytest.fixture
def warehouse(tmp_path):
    return Warehouse(tmp_path)
