"""What users are handed: the wheel, the manual's examples and the benchmark."""

import re
import sys
import tarfile
from pathlib import Path

import pytest
from support import ROOT, own_host, run_python

import librds

sys.path.append(str(ROOT / "python"))
import build_backend

EXAMPLES = re.findall(
    r"```python\n(.*?)```",
    (ROOT / "docs/python.md").read_text() + (ROOT / "docs/testing.md").read_text(),
    re.DOTALL,
)


def test_pip_installs_a_wheel_that_brings_its_own_library(tmp_path):
    pytest.importorskip("pip")
    wheel = build_backend.pack_wheel(Path(librds.__file__).parent, tmp_path)
    site = tmp_path / "site"
    run_python("-m", "pip", "install", "--no-index", "--target", site, tmp_path / wheel)
    program = """if True:
        import importlib.metadata, librds
        assert importlib.metadata.version("librds") == librds.__version__
        print(open("/proc/self/maps").read())
    """
    assert f"{site}/librds/librds.so.0" in run_python("-c", program, PYTHONPATH=str(site))
    assert (site / "librds/py.typed").exists()


def test_the_source_archive_has_what_cmake_needs(tmp_path):
    with tarfile.open(tmp_path / build_backend.build_sdist(tmp_path)) as archive:
        names = {name.partition("/")[2] for name in archive.getnames()}
    assert {"PKG-INFO", "python/native.c", "rds/rds.h", "transport/loop", "cmake"} <= names


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_an_example_of_the_manual(example, tmp_path):
    path = tmp_path / "example_test.py"
    path.write_text(re.sub(r"127\.0\.0\.(\d+)", lambda host: own_host(host[1]), example))
    if "def test_" in example:
        assert "passed" in run_python("-m", "pytest", path, cwd=tmp_path)
    else:
        assert run_python(path) != ""


def test_the_benchmark_runs():
    pytest.importorskip("zmq")
    report = run_python(ROOT / "bench/python_bench.py", "--rounds=1", "--seconds=0.01")
    assert len(re.findall(r"^(blocking|asyncio) .* \d+\.\d\d ", report, re.MULTILINE)) == 4
