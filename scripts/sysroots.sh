# shellcheck shell=bash
# shellcheck disable=SC2154  # common.sh sets these variables
# The libraries of other platforms, in the cache: glibc 2.28 for the wheel, and those of aarch64.

# Sets `sysroot` to the headers, libraries and loader of glibc 2.28, as RHEL 8 has them.
need_old_glibc() {
    local folder=$cache/glibc-2.28 platform=64
    [[ $(uname -m) == x86_64 ]] || platform=$(uname -m)
    [[ -e $folder/.complete ]] || command -v micromamba >/dev/null || return
    fill_once "$folder" conda_install "sysroot_linux-$platform=2.28"
    sysroot=$folder/$(uname -m)-conda-linux-gnu/sysroot
}

# Exports PIXRING_SYSROOT, and PIXRING_OLD_PYTHON: a folder with patchelf and a Python that it can run.
need_old_python() {
    command -v micromamba >/dev/null || die "this needs micromamba. $get_micromamba"
    need_old_glibc
    export PIXRING_SYSROOT=$sysroot PIXRING_OLD_PYTHON=$cache/old-python
    fill_once "$PIXRING_OLD_PYTHON" conda_install python=3.11 patchelf
}

# borrow_libraries PREFIX
# Copies this machine's static libraries and their headers, for a build that must not see its glibc.
borrow_libraries() {
    local library
    mkdir -p "$1"/{include/stb,lib}
    cp -rL /usr/include/{liburing*,zstd*.h,xxhash.h,jansson*.h} "$1/include"
    cp /usr/include/stb/stb_image_write.h "$1/include/stb"
    for library in lib{uring,zstd,jansson}.a; do
        # The headers of glibc 2.38 rename strtoll. The new one differs only in reading 0b101.
        objcopy --redefine-sym __isoc23_strtoll=strtoll "$(cc -print-file-name="$library")" \
            "$1/lib/$library"
    done
}

# Unpacks arm64 packages with an apt state of its own, so that the machine gains no architecture.
unpack_aarch64_libraries() {
    local state=$1/apt package
    say "unpacking the arm64 libraries into $1 (once)"
    mkdir -p "$state"/lists/partial
    release_source >"$state/sources.list"
    local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
        -o "Dir::State=$state" -o Dir::State::status=/dev/null -o "Dir::Cache=$state"
        -o "Dir::Etc::SourceList=$state/sources.list" -o Dir::Etc::SourceParts=/dev/null
        -o "APT::Sandbox::User=$(id -un)")
    if ! (cd "$state" && "${apt[@]}" update && "${apt[@]}" download liburing{2,-dev} \
        libzstd{1,-dev} libjansson{4,-dev} libcmocka{0,-dev} libxxhash-dev libstb-dev); then
        say "apt's mirror must have arm64 packages. Debian's do, and Ubuntu's usual ones do not"
        return 1
    fi
    for package in "$state"/*.deb; do
        dpkg-deb --extract "$package" "$1" || return
    done
    rm -r "$state"
}

# Exports PIXRING_AARCH64, which the preset aarch64 reads.
need_aarch64() {
    need_packages gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
    export PIXRING_AARCH64=$cache/aarch64
    fill_once "$PIXRING_AARCH64" unpack_aarch64_libraries
}
