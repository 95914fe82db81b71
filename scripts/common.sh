# shellcheck shell=bash
# shellcheck disable=SC2034  # the scripts that source this file use its variables
# What the scripts share: installing missing system packages, and the Python environment.
#
#   PIXRING_BUILD   the folder that holds the builds (default: build)
#   PIXRING_VENV    a Python environment to use as it is, in place of the cached one
#   PYTHON          the interpreter to make the cached environment with

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
builds=$(realpath -m "${PIXRING_BUILD:-$root/build}")
cache=${XDG_CACHE_HOME:-$HOME/.cache}/pixring
passed=$cache/passed # an empty file for each input that clang-tidy or Spin has passed
requirements=$root/requirements-dev.txt
cores=$(nproc)
newest_python=3.14 # the newest for which every package of the tests has a wheel
# The environments come without bytecode, and compiling torch takes seconds in every process.
unset PYTHONDONTWRITEBYTECODE

build_packages=(build-essential cmake ninja-build liburing-dev libzstd-dev libxxhash-dev
    libjansson-dev libstb-dev)
test_packages=("${build_packages[@]}" clang libclang-rt-dev libcmocka-dev libseccomp-dev spin
    tcc relacy-dev xfsprogs)

# What goes before a command that needs root. Plain sudo would drop the proxy that apt must use.
sudo=()
((EUID == 0)) || sudo=(sudo ${http_proxy:+"--preserve-env=http_proxy,no_proxy"}
    ${https_proxy:+"--preserve-env=https_proxy,no_proxy"})

say() {
    printf '== %s\n' "$*" >&2
}

die() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
    exit 1
}

# Prints the comment that opens the calling script.
usage() {
    sed -n '2,/^[^#]/s/^# \?//p' "$0"
}

summary=() failed=()

# check NAME COMMAND...
# Runs the command in a subshell, and notes its result and times for `summarize`. The CPU time
# leaves out processes that outlive their parents.
check() {
    local name=$1 result=passed times wall user system TIMEFORMAT='%0R %0U %0S'
    shift
    say "$name"
    # Not `if (...)`, which would switch off -e inside the command.
    set +e
    { times=$({ time { (set -e && "$@") >&3 2>&4 3>&- 4>&-; }; } 2>&1); } 3>&1 4>&2
    # shellcheck disable=SC2181
    (($? == 0)) || result=FAILED failed+=("$name")
    set -e
    read -r wall user system <<<"${times##*$'\n'}"
    summary+=("$(printf '%-12s %s in %4d s, with %4d s of CPU' \
        "$name" $result "$wall" $((user + system)))")
}

summarize() {
    printf '%s\n' "${summary[@]}"
    ((${#failed[@]} == 0)) || die "failed: ${failed[*]}"
}

# Installs those of the named Debian packages that are missing.
need_packages() {
    local package missing=() offered=()
    if ! command -v apt-get >/dev/null; then
        say "this is not Debian or Ubuntu, so make sure of having the equivalents of: $*"
        return
    fi
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || command -v sudo >/dev/null ||
        die "packages are missing, and so is sudo. As root, run: apt-get install ${missing[*]}"
    local apt=("${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=120)
    say "installing ${missing[*]}"
    "${apt[@]}" update || say "apt-get update failed; going on with the package lists at hand"
    for package in "${missing[@]}"; do
        # Before clang 14.0.6, the sanitizer runtimes came with clang itself.
        if [[ $package != libclang-rt-dev ]] || apt-cache show "$package" &>/dev/null; then
            offered+=("$package")
        fi
    done
    "${apt[@]}" install -y --no-install-recommends "${offered[@]}" >/dev/null ||
        die "could not install packages. As root, run: apt-get install ${offered[*]}"
}

# Prints the line of sources.list for this machine's own release, from the mirror that apt uses.
release_source() {
    local ID VERSION_CODENAME targets
    eval "$(grep -E '^(ID|VERSION_CODENAME)=' /etc/os-release)"
    # shellcheck disable=SC2016  # these are apt's variables
    targets=$(apt-get indextargets --format '$(REPO_URI) $(COMPONENT)' "Identifier: Packages" \
        "Origin: ${ID^}" "Label: ${ID^}" "Release: ${VERSION_CODENAME:-}" 2>/dev/null) || true
    [[ -n $targets ]] || die "apt knows no mirror of this release of Debian or Ubuntu." \
        "If this is one, run: sudo apt-get update"
    echo "deb ${targets%% *} $VERSION_CODENAME $(cut -d' ' -f2 <<<"$targets" | sort -u | xargs)"
}

get_micromamba="Install micromamba as its manual says, or by: conda install -c conda-forge micromamba"

# conda_install PACKAGE... FOLDER
conda_install() {
    say "installing ${*:1:$#-1} from conda-forge into ${*: -1} (once)"
    micromamba create --yes --quiet --override-channels --channel conda-forge \
        --prefix "${*: -1}" "${@:1:$#-1}" >&2
}

# is_new_enough PYTHON [MINOR VERSION]
is_new_enough() {
    "$1" -c "import sys; sys.exit(sys.version_info < (3, ${2:-11}))" &>/dev/null
}

# Sets `python` to an interpreter that has its headers and can make a venv.
need_python() {
    local candidate candidates=(python3 python3.11 python3.12 python3.13 python3.14)
    if [[ -n ${PIXRING_VENV:-} ]]; then
        python=$(realpath -m "$PIXRING_VENV")/bin/python
        is_new_enough "$python" ||
            die "PIXRING_VENV must name an environment of Python 3.11 or newer; $python is none."
        return
    fi
    if [[ -n ${PYTHON:-} ]]; then
        candidates=("$PYTHON")
    elif ! command -v python3 >/dev/null; then
        need_packages python3
    fi
    for candidate in "${candidates[@]}"; do
        is_new_enough "$candidate" || continue
        python=$("$candidate" -c 'import os, sys; print(os.path.realpath(sys.executable))')
        if [[ $python == /usr/bin/* ]]; then
            need_packages "${python##*/}-venv" "${python##*/}-dev"
        fi
        return
    done
    die "Python 3.11 or newer is needed, and ${candidates[0]} is" \
        "$("${candidates[0]}" --version 2>/dev/null || echo missing)." \
        "Install a newer one, and name it with PYTHON=/path/to/python3."
}

# need_conda_python VERSION
# Sets `python` to conda-forge's build of that version.
need_conda_python() {
    local folder=$cache/python-$1
    [[ -e $folder/.complete ]] || command -v micromamba >/dev/null ||
        die "this needs Python $1. Name one with PYTHON=/path/to/python3, or let micromamba" \
            "fetch it. $get_micromamba"
    fill_once "$folder" conda_install "python=$1"
    python=$folder/bin/python
}

# Runs `COMMAND... FOLDER` to fill a folder of the cache, unless an earlier run completed it.
fill_once() {
    local folder=$1
    shift
    mkdir -p "$cache"
    (
        flock 9
        if [[ ! -e $folder/.complete ]]; then
            rm -rf "$folder"
            "$@" "$folder" && touch "$folder/.complete"
        fi
    ) 9>"$folder.lock" || die "could not set up $folder; the reason is above."
}

# cached_folder NAME [FILE...]
# Prints a folder in the cache whose name changes with the interpreter, the pins and those files.
cached_folder() {
    echo "$cache/$1-$({ echo "$python" && cat "$requirements" "${@:2}"; } | sha256sum | cut -c1-12)"
}

# pip_install VENV ARGUMENT...
pip_install() {
    "$1/bin/python" -m pip install --quiet --disable-pip-version-check \
        --constraint "$requirements" "${@:2}"
}

# uv_install VENV ARGUMENT...
uv_install() {
    UV_HTTP_TIMEOUT=300 "$1/bin/uv" pip install --quiet --system-certs \
        --python "$1/bin/python" "${@:2}"
}

make_bare_venv() {
    "$python" -m venv "$1" && pip_install "$1" uv
}

install_requirements() {
    say "installing ${requirements##*/} into $1 (once; about 7 GB)"
    make_bare_venv "$1" || return
    # uv downloads and unpacks in parallel, but does not read pip's settings.
    uv_install "$1" --requirement "$requirements" && return
    say "uv failed, so pip takes over"
    pip_install "$1" --no-compile --requirement "$requirements"
}

# Sets `venv` to an environment that holds the pinned requirements.
need_venv() {
    need_python
    if [[ -n ${PIXRING_VENV:-} ]]; then
        venv=${python%/bin/python}
        return
    fi
    venv=$(cached_folder venv)
    fill_once "$venv" install_requirements
}

# install_oldest ARGUMENT... VENV
install_oldest() {
    local folder=${*: -1} runners
    say "installing the oldest versions into $folder (once; about 5 GB)"
    mapfile -t runners < <(grep -E '^pytest(-timeout)?==' "$requirements")
    make_bare_venv "$folder" &&
        uv_install "$folder" --resolution lowest-direct --only-binary :all: \
            --requirement "$root/pyproject.toml" "${runners[@]}" "${@:1:$#-1}"
}

# need_oldest NAME ARGUMENT...
# Sets `venv` to an environment of the oldest versions that pyproject.toml and uv's arguments allow.
need_oldest() {
    need_python
    venv=$(cached_folder "$1" "$root/pyproject.toml" <(echo "${@:2}"))
    fill_once "$venv" install_oldest "${@:2}"
}

# Sets `venv` to an environment of the newest release of every package, on PYTHON or conda-forge's.
need_newest() {
    if [[ -n ${PYTHON:-} ]]; then
        PIXRING_VENV='' need_python
    else
        need_conda_python "$newest_python"
    fi
    venv=$(requirements=/dev/null cached_folder newest)
    fill_once "$venv" make_bare_venv
    say "bringing $venv up to date (about 7 GB the first time)"
    uv_install "$venv" --upgrade --requirement "$root/pyproject.toml" --extra test \
        crafter matplotlib mujoco pytest-xdist
}

install_lerobot() {
    say "installing lerobot into $1 (once; about 7 GB)"
    make_bare_venv "$1" && uv_install "$1" --requirement "$root/tests/lerobot/requirements.txt"
}

# Sets `venv` to an environment with lerobot, and keeps that package off the network.
need_lerobot() {
    need_packages ffmpeg # torchcodec, its fastest decoder, loads these libraries
    need_python
    is_new_enough "$python" 12 || need_conda_python 3.12 # lerobot's oldest
    venv=$(requirements=/dev/null cached_folder lerobot "$root/tests/lerobot/requirements.txt")
    fill_once "$venv" install_lerobot
    export HF_HUB_OFFLINE=1 HF_HOME=$builds/huggingface
}

install_cuda_headers() {
    say "there is no CUDA Toolkit, so cuda.h comes from NVIDIA's wheel"
    "$python" -m venv "$1" && pip_install "$1" --no-deps nvidia-cuda-runtime
}

# Prints the folder of the cuda.h that the stand-in driver needs, if CMake would not find one.
cuda_headers() {
    if command -v nvcc >/dev/null || [[ -x ${CUDA_HOME:-/usr/local/cuda}/bin/nvcc ]]; then
        return
    fi
    need_python
    local folder
    folder=$(cached_folder cuda-headers)
    fill_once "$folder" install_cuda_headers
    find "$folder" -name cuda.h -printf %h -quit
}

# configure PRESET FOLDER [CMAKE OPTION...]
configure() {
    local preset=$1 folder=$builds/$2 headers
    shift 2
    headers=$(cuda_headers) || say "without cuda.h, the tests on the stand-in driver are skipped"
    # CMake would hold on to the headers of the Python that an earlier part used.
    cmake -S "$root" --preset "$preset" -B "$folder" --log-level=WARNING -U '_Python_*' \
        ${headers:+"-DPIXRING_CUDA_INCLUDE=$headers"} "$@" >/dev/null
}
