"""The wheel, and pip's build from a repository."""

import json
import re
import shutil
import sys
import zipfile

import pytest
from installing import (
    ROOT,
    VERSION,
    check_main_job,
    defined_symbols,
    install,
    other_libraries,
    run,
    source_copy,
)

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def unpacked(wheel):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(wheel.parent / "unpacked")
    return wheel.parent / "unpacked"


def test_the_wheel_is_abi3_and_auditwheel_confirms_its_platform(wheel):
    oldest = min(sys.version_info.minor, 13)
    assert wheel.name.startswith(f"pixring-{VERSION}-cp3{oldest}-abi3-manylinux_")
    verdict = " ".join(run(sys.executable, "-m", "auditwheel", "show", wheel).split())
    platform = re.search(r'consistent with the following platform tag: "(\w+)"', verdict)[1]
    assert platform.startswith("manylinux_") and platform in wheel.name


@pytest.mark.skipif(not shutil.which("micromamba"), reason="micromamba fetches glibc 2.28")
def test_the_wheel_asks_for_nothing_newer_than_glibc_2_28(wheel, unpacked):
    assert "-manylinux_2_28_" in wheel.name
    for binary in ("pixring/_core.abi3.so", f"pixring-{VERSION}.data/scripts/pixring"):
        versions = run("readelf", "--version-info", unpacked / binary)
        assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", versions))) <= 28


def test_the_wheel_is_self_contained_with_the_launcher_and_the_portable_kernel(unpacked):
    extension = unpacked / "pixring/_core.abi3.so"
    for binary in (extension, unpacked / f"pixring-{VERSION}.data/scripts/pixring"):
        assert other_libraries(binary) == set()
        assert b".target sm_50" in binary.read_bytes()
    assert defined_symbols(extension) == {"PyInit__core"}
    assert list(unpacked.rglob("*.so*")) == [extension]


def test_the_wheel_holds_every_module_its_types_and_the_notices_of_its_libraries(unpacked):
    def modules(package):
        return {path.relative_to(package) for path in package.rglob("*.py")}

    assert modules(unpacked / "pixring") == modules(ROOT / "python/pixring")
    assert (unpacked / "pixring/py.typed").exists() and (unpacked / "pixring/_core.pyi").exists()
    notices = {path.name for path in unpacked.glob("*.dist-info/licenses/bundled/*")}
    assert notices == {"jansson", "stb", "uring", "xxhash", "zstd"}


def test_the_main_job_runs_from_the_wheel_with_only_numpy_and_ml_dtypes(wheel, tmp_path):
    install(tmp_path, wheel)
    installed = {path.name.split("-")[0] for path in tmp_path.glob("lib/*/*/*.dist-info")}
    assert installed == {"ml_dtypes", "numpy", "pixring"}
    check_main_job(tmp_path)


def test_the_wheels_launcher_runs_an_env_with_the_python_beside_it(wheel, tmp_path):
    install(tmp_path, f"{wheel}[gymnasium]")
    words = "run", "--env=CartPole-v1", "-n1", "--memory=16MiB", "--seconds=0.5", "--json"
    report = json.loads(run(tmp_path / "bin/pixring", *words, env={"PATH": "/nowhere"}))
    assert report["steps_per_s"] > 0 and report["samples_per_s"] > 0


def test_the_main_job_runs_after_pip_installs_from_git(tmp_path):
    with source_copy(tmp_path / "source") as source:
        install(tmp_path / "venv", f"git+{source.as_uri()}")
    check_main_job(tmp_path / "venv")


def test_a_build_for_free_threaded_python_says_what_is_needed(tmp_path):
    pretend = "import sysconfig; sysconfig.get_config_vars()['Py_GIL_DISABLED'] = 1"
    (tmp_path / "sitecustomize.py").write_text(pretend)
    options = (
        "-DPIXRING_PYTHON=ON",
        "-DPIXRING_KERNEL=none",
        f"-DPython_EXECUTABLE={sys.executable}",
    )
    env = {"PYTHONPATH": str(tmp_path)}
    said = run("cmake", "-S", ROOT, "-B", tmp_path / "build", *options, env=env, succeeds=False)
    assert "pixring needs a standard Python" in said
