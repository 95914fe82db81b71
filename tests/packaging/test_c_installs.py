"""cmake --install, and programs that find the result. It is moved first, as a package would be."""

import re
import shutil

import pytest
from installing import (
    HEADER,
    HERE,
    ROOT,
    VERSION,
    check_built_in_game,
    defined_symbols,
    other_libraries,
    run,
    source_copy,
)

pytestmark = pytest.mark.timeout(600)
PROGRAMS = "collector", "learner"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    work = tmp_path_factory.mktemp("install")
    with source_copy(work / "source") as source:
        build = "build/release"
        run("cmake", "-B", build, "-GNinja", "-DCMAKE_INSTALL_LIBDIR=lib", cwd=source)
        run("cmake", "--build", build, cwd=source)
        run("cmake", "--install", build, "--prefix", work / "first", cwd=source)
    return (work / "first").rename(work / "moved")


@pytest.fixture
def project(tmp_path):
    shutil.copy(HERE / "consumer/CMakeLists.txt", tmp_path)
    for program in PROGRAMS:
        shutil.copy(ROOT / f"examples/{program}.c", tmp_path)
    return tmp_path


def check_examples(prefix, folder, kind, env=None):
    learner, collector = f"./learner_{kind}", f"./collector_{kind}"
    assert ("libpixring.so.1" in other_libraries(folder / learner)) == (kind == "shared")
    words = prefix / "bin/pixring", "run", "-n2", "--learner", learner, "--", collector
    assert "catches 8 of 8 balls" in run(*words, cwd=folder, env=env)


def test_the_installed_launcher_runs_the_main_job(prefix):
    check_built_in_game(prefix / "bin/pixring")


def test_both_libraries_export_the_headers_functions_and_nothing_else(prefix):
    declared = set(re.findall(r"^PXR_API [^(]*\b(pxr_\w+)\(", HEADER, re.MULTILINE))
    assert "pxr_writer_step" in declared
    assert defined_symbols(prefix / "lib/libpixring.so.1") == declared
    assert defined_symbols(prefix / "lib/libpixring.a", "--extern-only") == declared


@pytest.mark.parametrize(("compiler", "standard"), [("cc", "c11"), ("c++", "c++20")])
def test_the_installed_header_stands_alone(prefix, compiler, standard):
    strict = "-fsyntax-only", "-Wall", "-Wextra", "-pedantic", "-Werror", f"-std={standard}"
    language = "-xc++" if "++" in standard else "-xc"
    assert run(compiler, *strict, language, prefix / "include/pixring.h") == ""


def test_find_package_gives_a_shared_and_a_static_library(prefix, project):
    run("cmake", "-B", "build", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=project)
    run("cmake", "--build", "build", cwd=project)
    check_examples(prefix, project / "build", "shared")
    check_examples(prefix, project / "build", "static")


@pytest.mark.parametrize("kind", ["shared", "static"])
def test_pkg_config_gives_all_the_flags(prefix, project, kind):
    env = {"PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig", "LD_LIBRARY_PATH": f"{prefix}/lib"}
    assert run("pkg-config", "--modversion", "pixring", env=env).strip() == VERSION
    static = ["--static"] * (kind == "static")
    flags = run("pkg-config", "--cflags", "--libs", *static, "pixring", env=env).split()
    if static:
        flags[flags.index("-lpixring")] = "-l:libpixring.a"
    for program in PROGRAMS:
        run("cc", f"{program}.c", "-o", f"{program}_{kind}", *flags, cwd=project)
    check_examples(prefix, project, kind, env)


@pytest.mark.parametrize(
    ("hidden", "packages"),
    [
        ("INCLUDE", "liburing-dev libzstd-dev libxxhash-dev libjansson-dev libstb-dev"),
        ("LIBRARY", "liburing-dev libzstd-dev libjansson-dev"),
    ],
)
def test_a_source_build_names_every_missing_package_at_once(tmp_path, hidden, packages):
    hide = f"-DCMAKE_FIND_ROOT_PATH={tmp_path}", f"-DCMAKE_FIND_ROOT_PATH_MODE_{hidden}=ONLY"
    output = run(
        "cmake", "-S", ROOT, "-B", tmp_path, "-DPIXRING_KERNEL=none", *hide, succeeds=False
    )
    assert f"sudo apt-get install {packages}\n" in output


def test_a_source_build_names_a_missing_compiler(tmp_path, monkeypatch):
    monkeypatch.delenv("CC", raising=False)
    hide = f"-DCMAKE_FIND_ROOT_PATH={tmp_path}", "-DCMAKE_FIND_ROOT_PATH_MODE_PROGRAM=ONLY"
    make = "-GNinja", f"-DCMAKE_MAKE_PROGRAM={shutil.which('ninja')}"
    output = run("cmake", "-S", ROOT, "-B", tmp_path, *make, *hide, succeeds=False)
    assert "sudo apt-get install build-essential\n" in output
