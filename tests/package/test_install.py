"""The package as users get it: from a wheel or a git URL, far from the checkout."""

import json
import os
import shutil
import site
import subprocess
import sys
import zipfile
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from support import REPOSITORY, tiny


def run(*arguments, cwd=None):
    done = subprocess.run(list(map(str, arguments)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def lend_dependencies(installed, extras):
    """A folder of links to what pip would install, so without the other extras' packages."""
    wanted, seen = [("rlhydra", extra) for extra in ("", *extras)], set()
    while wanted:
        seen.add(entry := wanted.pop())
        package = installed if entry[0] == "rlhydra" else metadata.distribution(entry[0])
        for need in map(Requirement, package.requires or ()):
            if need.marker is None or need.marker.evaluate({"extra": entry[1]}):
                wanted += {(need.name, extra) for extra in ("", *need.extras)} - seen
    packages = {name for name, _ in seen} - {"rlhydra"}
    tops = {file.parts[0] for name in packages for file in metadata.files(name)}
    (folder := Path("dependencies").absolute()).mkdir()
    for top in tops - {"..", "__pycache__"}:
        (folder / top).symlink_to(Path(site.getsitepackages()[0], top))
    return folder


def install(source, *extras):
    """Into a new environment in the working directory. Returns the folder of its programs."""
    uv, clone = Path(sys.executable).with_name("uv"), Path("clone").absolute()
    litter = shutil.ignore_patterns(".*", "outputs", "build", "*.egg-info", "__pycache__")
    shutil.copytree(REPOSITORY, clone, symlinks=True, ignore=litter)
    if source == "wheel":
        run(uv, "build", "--out-dir", "dist", clone)  # by way of an sdist
        [package] = Path("dist").glob("*.whl")
        expected = {
            str(Path(folder, name).relative_to(clone))
            for folder, _, names in os.walk(clone / "rlhydra", followlinks=True)
            for name in names
        }
        assert {
            n for n in zipfile.ZipFile(package).namelist() if n.startswith("rlhydra/")
        } == expected
    else:
        identity = ["-c", "user.name=a", "-c", "user.email=a@example.com"]
        for words in (["init"], ["add", "."], [*identity, "commit", "-m", "a"]):
            run("git", *words, cwd=clone)
        package = f"rlhydra @ git+{clone.as_uri()}"
    run(uv, "venv", "--python", sys.executable, "venv")
    run(uv, "pip", "install", "--python", "venv", "--no-deps", package)
    shutil.rmtree(clone)
    [packages] = Path("venv/lib").glob("*/site-packages")
    [installed] = metadata.distributions(name="rlhydra", path=[str(packages)])
    (packages / "dependencies.pth").write_text(str(lend_dependencies(installed, extras)))
    programs = Path("venv/bin").absolute()
    assert str(programs.parent) in run(
        programs / "python", "-c", "import rlhydra.conf as c; print(c)"
    )
    return programs


def test_a_package_without_extras_trains_in_an_empty_folder(tmp_path):
    """The tutorial's test has the wheel, `python -m` and worker processes."""
    empty, programs = tmp_path / "empty", install("git")
    empty.mkdir()
    run(programs / "rlhydra", "train", *tiny("run_dir=null"), cwd=empty)
    [manifest] = empty.glob("outputs/*/*/run.json")
    assert json.loads(manifest.read_text())["status"] == "finished"


def test_the_dependencies_agree_and_tensorboard_starts():
    assert "No broken requirements" in run(sys.executable, "-m", "pip", "check")
    assert "2.15" in run(Path(sys.executable).with_name("tensorboard"), "--version")


def test_make_says_what_to_do_without_python_3_11():
    shutil.copy(REPOSITORY / "Makefile", ".")
    done = subprocess.run(["make", ".venv/bin/uv", "PYTHON=no-such-python"], capture_output=True)
    assert done.returncode != 0
    assert b"needs Python 3.11" in done.stdout
