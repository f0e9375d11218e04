# What the scripts of this folder build with, for x86_64 or aarch64, on a machine of either kind.
# The compiler and glibc 2.28 are conda-forge's. The libraries are the static ones of Debian 12,
# whose shared ones the tests use. All is kept in build-manylinux; nothing else is changed.
# shellcheck shell=bash

root=$(dirname "$(dirname "$(realpath "${BASH_SOURCE[0]}")")")
work=$(realpath -m "${KILN_BUILD_DIR:-$root/build-manylinux}")
host=$(uname -m)

glibc=2.28
pythons=(3.11 3.12) # The last has the stable ABI, and so serves each later one.
declare -A conda_platform=([x86_64]=linux-64 [aarch64]=linux-aarch64)
declare -A debian_architecture=([x86_64]=amd64 [aarch64]=arm64)

# Each of these is compiled or linked into a wheel.
bundled_packages=(libclang-19-dev liblld-19 liblld-19-dev libpolly-19-dev llvm-19-dev libcli11-dev
  libfmt-dev nlohmann-json3-dev libxxhash-dev libhiredis-dev libsodium-dev libsqlite3-dev libssl-dev
  libzstd-dev zlib1g-dev)
test_packages=(libgtest-dev libgmock-dev libbenchmark-dev libboost1.74-dev libboost-context1.74-dev)
# These hold licences, and files that the others' CMake packages look for.
other_packages=(base-files libfmt9 libbenchmark1debian)

say() { printf '==> %s\n' "$*" >&2; }
die() { say "$*" && exit 1; }

need_commands() {
  local name
  for name; do command -v "$name" >/dev/null || die "$name is not installed; see docs/install.md"; done
}

check_architecture() {
  [[ -n ${conda_platform[$1]:-} ]] || die "The architecture is x86_64 or aarch64, and not '$1'"
}

# need_conda FOLDER ARCH PACKAGES...
need_conda() {
  [[ -e $1/.complete ]] && return
  need_commands micromamba
  say "Installing into $1, from conda-forge: ${*:3}"
  rm -rf "$1"
  CONDA_OVERRIDE_GLIBC=$glibc micromamba create -y -q --no-pyc -p "$1" --override-channels \
    -c conda-forge --platform "${conda_platform[$2]}" "${@:3}" || die "micromamba could not install them"
  touch "$1/.complete"
}

# need_debian FOLDER ARCH PACKAGES..., without what they depend on: that would bring Debian's glibc.
need_debian() {
  [[ -e $1/.complete ]] && return
  need_commands mmdebstrap
  say "Unpacking into $1, from Debian 12: ${*:3}"
  rm -rf "$1" && mkdir -p "$1/debs"
  local download="APT_CONFIG=\$MMDEBSTRAP_APT_CONFIG apt-get -qq -o APT::Sandbox::User= download"
  (cd "$1/debs" && mmdebstrap --quiet --variant=extract --mode=chrootless --skip=check/qemu \
    --architectures="${debian_architecture[$2]}" --extract-hook="$download ${*:3}" bookworm /dev/null)
  local file
  for file in "$1"/debs/*.deb; do dpkg-deb --extract "$file" "$1"; done
  touch "$1/.complete"
}

# need_python ARCH VERSION
need_python() { need_conda "$work/$1/python$2" "$1" "python=$2" pip; }

need_compiler() {
  local platform=${conda_platform[$1]}
  need_conda "$work/$1/compiler" "$host" "gxx_impl_$platform=14" "sysroot_$platform=$glibc"
  # Or every file that it links would search this folder, on whatever machine it runs.
  sed -i 's/%{!static:-rpath [^}]*}//' "$work/$1"/compiler/lib/gcc/*/*/specs
}

# After this, CMake builds for the architecture, with toolchain.cmake.
use_toolchain() {
  need_conda "$work/tools" "$host" 'cmake>=4.4' ninja patchelf python=3.12 pip
  need_compiler "$1"
  need_conda "$work/$1/openmp" "$1" libgomp _openmp_mutex
  need_debian "$work/$1/debian" "$1" "${bundled_packages[@]}" "${test_packages[@]}" \
    "${other_packages[@]}"
  local library=$work/$1/later_glibc
  if [[ ! $library.a -nt $root/packaging/later_glibc.cpp ]]; then
    "$work/$1/compiler/bin/$1-conda-linux-gnu-g++" -O2 -fPIC -c "$root/packaging/later_glibc.cpp" \
      -o "$library.o"
    "$work/$1/compiler/bin/$1-conda-linux-gnu-ar" rcs "$library.a" "$library.o"
  fi
  export PATH=$work/tools/bin:$PATH CMAKE_GENERATOR=Ninja KILN_TOOLCHAIN=$work/$1
  export CMAKE_TOOLCHAIN_FILE=$root/packaging/toolchain.cmake
}

# emulate ARCH PROGRAM FILE writes a script that runs the program under QEMU, on glibc 2.28 alone.
emulate() {
  need_commands "qemu-$1"
  printf '#!/bin/sh\nexec qemu-%s -L "%s" "%s" "$@"\n' "$1" "$work/$1/bare" "$2" >"$3"
  chmod +x "$3"
}

# A root folder with only what manylinux_2_28 promises: glibc, libgcc_s, libstdc++ and zlib. Kiln
# has its own libstdc++, but NVRTC needs the system's.
need_bare_system() {
  local bare=$work/$1/bare
  need_compiler "$1"
  need_conda "$work/$1/system" "$1" libgcc libstdcxx libzlib
  rm -rf "$bare" && mkdir -p "$bare"/{lib64,proc,tmp}
  ln -s lib64 "$bare/lib"
  cp -L "$work/$1"/compiler/*/sysroot/lib64/{ld-linux-*,lib{c,m,dl,pthread,rt,util}}.so.? \
    "$work/$1"/system/lib/lib{gcc_s,stdc++,z}.so.? "$bare/lib64"
}
