# Shared by the scripts in this folder: installs what is missing, and nothing else.
# shellcheck shell=bash

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/.venv

# Each argument is a Debian package, or PACKAGE:COMMAND where that command from any source will do.
need_packages() {
	local wanted missing=()
	for wanted in "$@"; do
		if [[ $wanted == *:* ]] && command -v "${wanted#*:}" >/dev/null; then
			continue
		fi
		if [[ $(dpkg-query -W -f '${db:Status-Status}' "${wanted%%:*}" 2>/dev/null) != installed ]]; then
			missing+=("${wanted%%:*}")
		fi
	done
	((${#missing[@]})) || return 0
	if ! command -v apt-get >/dev/null; then
		echo "$0: this is not Debian; install the likes of ${missing[*]}, then 'pip install .'" >&2
		exit 1
	fi
	if ((EUID)); then
		echo "$0: run this with sudo, so that it can install ${missing[*]}" >&2
		exit 1
	fi
	echo "Installing ${missing[*]}" >&2
	apt-get update -qq </dev/null >&2
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
		"${missing[@]}" </dev/null >&2
}

# Debian's Go is years old, so the tests also use conda-forge's newest. It goes into .venv/go, where
# tests/support/toolchains.py looks for it; remove that folder to get a newer one.
need_newest_go() {
	[[ -x $venv/go/bin/go ]] && return 0
	if ! command -v micromamba >/dev/null; then
		echo "$0: without micromamba to install the newest Go, its tests are skipped" >&2
		return 0
	fi
	echo "Installing the newest Go into $venv/go" >&2
	micromamba create --quiet --yes --prefix "$venv/go" --override-channels --channel conda-forge \
		go </dev/null >&2
}

# The compilers, linkers and binary optimizer that tests build their targets with.
need_toolchains() {
	need_packages binutils bolt-16 clang:clang g++ gcc gdb:gdb golang-go:go libc6-dev lld llvm \
		mold:mold rustc:rustc
	need_newest_go
}

# Where PYTHONDONTWRITEBYTECODE is set, every start would otherwise compile the checkout anew.
# dtl/prebuilt is brought up to date too.
precompile() {
	"$venv/bin/python" -m compileall -q "$root/dtl"
	"$venv/bin/python" -m dtl.tools.prebuild "$root/dtl/prebuilt"
}

# Installs this checkout into .venv, with an extra if one is named. PYTHON picks the interpreter.
need_venv() {
	local stamp=$venv/installed${1:+-$1} state
	state="$root $(cksum <"$root/pyproject.toml")"
	need_packages python3-venv libbpfcc
	[[ -f $stamp && $(<"$stamp") == "$state" ]] && return 0
	echo "Installing dtl into $venv" >&2
	[[ -x $venv/bin/pip ]] || "${PYTHON:-/usr/bin/python3}" -m venv "$venv"
	"$venv/bin/pip" install --quiet --disable-pip-version-check \
		--editable "$root${1:+[$1]}" </dev/null >&2
	echo "$state" >"$stamp"
	precompile
}
