import datetime
import decimal

import headwater
import pytest


def test_a_run_gives_its_counts_or_its_errors(project):
    project.define(keys=["id"], fields={"price": {"type": "decimal(5,2)"}})
    project.staged("a.csv").write_text("id,price\n1,1.5\n2,\n")
    at = datetime.datetime(2026, 1, 2, 3, tzinfo=datetime.timezone.utc)
    assert headwater.run(project.root, only="e", at=at)["e"].inserted == 2
    assert headwater.run(cwd=project.root, at=at)["e"].status == "already_loaded"
    rows = headwater.sql("-- all\nselect * from e order by id", project.root).to_pylist()
    assert rows == [{"id": 1, "price": decimal.Decimal("1.50")}, {"id": 2, "price": None}]
    assert headwater.sql("select * from e where false", project.root).column_names == ["id", "price"]

    project.staged("a.csv").write_text("id,price\n1,much\n")
    with pytest.raises(headwater.HeadwaterError, match="line 2, column price"):
        headwater.run(project.root)
    result = headwater.run(project.root, check=False)
    assert not result.ok and (result["e"].errors[0].line, result["e"].errors[0].column) == (2, "price")
    with pytest.raises(headwater.HeadwaterError, match="no entity, model or pipeline `--full`"):
        headwater.run(project.root, only=["--full"], check=False)
    with pytest.raises(ValueError, match="names nothing"):
        headwater.run(project.root, only=[])
    assert headwater.run(project.root, due=True, workers=1)["e"].status == "nothing_new"
    with pytest.raises(headwater.HeadwaterError, match="nothing"):
        headwater.sql("select nothing from e", project.root)


def test_a_pipeline_in_code(tmp_path):
    (tmp_path / "a.csv").write_text("id,n\n1,2\n2,3\n3,4\n")
    (tmp_path / "b.csv").write_text("id,name\n1,😀\n2,😀\n3,x\n")
    pipeline = (
        headwater.Pipeline("p", tmp_path / "a.csv", names="b.csv")
        .join("names", on="id")
        .filter("name = '😀' and n > ${LEAST}")
    )
    pipeline.derive("twice", "n * 2").aggregate("name", total="sum(twice)").sort("total desc").select("total").sink(
        "out.csv"
    )
    assert pipeline.run(cwd=tmp_path, variables={"LEAST": 0})["p"].inserted == 1
    assert (tmp_path / "out.csv").read_text() == "total\n10\n"
    with pytest.raises(headwater.HeadwaterError, match="row_count"):
        pipeline.check("row_count", min=2).run(cwd=tmp_path, variables={"LEAST": 0})
