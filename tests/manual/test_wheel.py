import os
import subprocess
import sys
import sysconfig

from tests.conftest import REPOSITORY


def test_the_wheel_works_outside_the_checkout(tmp_path):
    # The profile is that of the other tests, so little is compiled.
    build = [
        "maturin",
        "build",
        "--profile=dev",
        "--compression-method=stored",
        "--compatibility=linux",
        "--auditwheel=skip",
        "--out",
        tmp_path,
    ]
    subprocess.run(build, cwd=REPOSITORY, check=True)
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    programs, variables = tmp_path / "env/bin", {"PATH": os.defpath, "PYTHONPATH": sysconfig.get_path("purelib")}
    script = "import headwater; headwater.run(); print(headwater.sql('select count(*) as n from gold.revenue')['n'][0])"
    for command in (
        ["pip", "install", "--no-deps", "--no-index", *tmp_path.glob("*.whl")],
        ["headwater", "init"],
        ["headwater", "run"],
        ["python", "-c", script],
    ):
        printed = subprocess.check_output([programs / command[0], *command[1:]], cwd=tmp_path, env=variables, text=True)
    assert printed == "3\n" and list(programs.parent.rglob("headwater/py.typed"))
    for large in (*tmp_path.glob("*.whl"), programs / "headwater"):
        large.unlink()
