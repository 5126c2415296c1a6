# Makes a guest for scripts/test-vm: a kernel, an initrd and a disk. Packages are unpacked and
# never configured, so nothing of the guest's architecture has to run here.
# shellcheck shell=bash

guest_packages=base-files,bash,busybox-static,coreutils,dash,findutils,grep,procps,sed,tar,util-linux
guest_packages+=,g++,gcc,libbpfcc,libc-bin,libc6-dev,mount,python3,sqlite3,systemtap-sdt-dev
guest_packages+=,bpftrace,nodejs,redis-server,redis-tools,time # for the benchmark
debian=http://deb.debian.org/debian debian_keys=/usr/share/keyrings/debian-archive-keyring.gpg
declare -A architectures=([x86_64]=amd64 [aarch64]=arm64)

# Unpacks packages and their dependencies into a tree.
unpack() {
	local packages=$1 suite=$2 machine=$3 tree=$4
	mmdebstrap --quiet --variant=extract --architectures="${architectures[$machine]}" \
		--include="$packages" "$suite" "$tree" </dev/null
}

# Succeeds if the folder was made from this input, and otherwise leaves it empty.
is_current() {
	local folder=$1 state=$2
	[[ -f $folder/made && $(<"$folder/made") == "$state" ]] && return 0
	echo "Making $folder" >&2
	rm -rf "$folder"
	mkdir -p "$folder"
	return 1
}

# Runs a function whose first argument is a folder, while no other run works on that folder.
alone() {
	exec 8>"$2.lock"
	flock 8
	"$@"
	exec 8>&-
}

# It is part of the folder's name, so that checkouts with other dependencies keep their own disks.
disk_contents() {
	{ echo "$guest_packages" && python_requirements; } | cksum | cut -d ' ' -f 1
}

# Sets $disk to the first copy of the disk that no guest is using, and holds it until the next call.
# A copy lasts from boot to boot, and with it dtl's cache and Python's bytecode.
take_disk() {
	local folder=$1 number=1
	until exec 9>"$folder/disk-$number.lock" && flock --nonblock 9; do
		((number++))
	done
	disk=$folder/disk-$number
	if [[ ! -f $disk ]]; then
		cp --sparse=always "$folder/disk" "$disk.partial"
		mv "$disk.partial" "$disk"
	fi
}

need_disk() {
	local folder=$1 suite=$2 machine=$3 tree=$1/tree state
	state=$(disk_contents)
	is_current "$folder" "$state" && return 0
	unpack "$guest_packages" "$suite" "$machine" "$tree"
	add_python_packages "$tree" "$machine"
	printf '%s\n' root:x:0:0::/root:/bin/bash nobody:x:65534:65534::/:/bin/false >"$tree/etc/passwd"
	rm -rf "$tree"/usr/share/{doc,locale,man}
	mkfs.ext4 -q -d "$tree" "$folder/disk" 4G >/dev/null
	rm -rf "$tree"
	echo "$state" >"$folder/made"
}

# Debian 12 and 13 have a kernel each. Later ones are the backports to Debian 13.
need_kernel() {
	local folder=$1 series=$2 machine=$3 tree=$1/tree flavour=${architectures[$3]} state
	state=$(cksum <"$root/scripts/vm/init")
	is_current "$folder" "$state" && return 0
	case $series in
	6.1) unpack "linux-image-$flavour" bookworm "$machine" "$tree" ;;
	6.12) unpack "linux-image-$flavour" trixie "$machine" "$tree" ;;
	*) unpack_backport "$series" "$flavour" "$tree" ;;
	esac
	cp "$(find "$tree" -type f -name 'vmlinuz*' -size +1M | head -n 1)" "$folder/kernel"
	unpack busybox-static bookworm "$machine" "$folder/busybox"
	make_initrd "$tree" "$folder/busybox/bin/busybox" "$folder/initrd"
	rm -rf "$tree" "$folder/busybox"
	echo "$state" >"$folder/made"
}

# The backports hold many releases of a series, so this asks apt for the names and takes the newest.
unpack_backport() {
	local series=$1 flavour=$2 tree=$3 lists=$3/apt release package
	local apt=(-qq -o "Dir::Etc::SourceList=$lists/sources" -o Dir::Etc::SourceParts=-
		-o "Dir::State::Lists=$lists/lists" -o "Dir::Cache=$lists" -o "APT::Architecture=$flavour"
		-o "APT::Architectures=$flavour" -o APT::Sandbox::User=root)
	mkdir -p "$lists/lists/partial"
	echo "deb [signed-by=$debian_keys] $debian trixie-backports main" >"$lists/sources"
	apt-get "${apt[@]}" update </dev/null
	release=$(apt-cache "${apt[@]}" pkgnames "linux-image-$series." |
		sed -n "s/^linux-image-\(.*+deb13-$flavour\)\$/\1/p" | sort -V | tail -n 1)
	if [[ -z $release ]]; then
		echo "$0: Debian 13's backports have no Linux $series for $flavour" >&2
		exit 1
	fi
	# The later series have the kernel and its modules in packages of their own.
	(cd "$lists" && apt-get "${apt[@]}" download \
		$(apt-cache "${apt[@]}" pkgnames linux- | grep -xE "linux-(base|binary|image|modules)-${release/+/.}"))
	for package in "$lists"/*.deb; do
		dpkg-deb -x "$package" "$tree"
	done
}

make_initrd() {
	local tree=$1 busybox=$2 initrd=$3 files=$3.files release module
	local modules=(virtio_pci virtio_blk ext4 9pnet_virtio 9p)
	[[ -e $tree/lib ]] || ln -s usr/lib "$tree/lib"
	release=$(ls "$tree/lib/modules")
	mkdir -p "$files"/{modules,dev,root}
	depmod -b "$tree" "$release" 2>/dev/null
	# Older kernels' ext4 needs this checksum, and does not list it as a dependency.
	grep -q crc32c_generic "$tree/lib/modules/$release/modules.dep" && modules+=(crc32c_generic)
	modprobe -d "$tree" -S "$release" --show-depends -a "${modules[@]}" |
		awk '$1 == "insmod" && !seen[$2]++ { printf "%s %02d\n", $2, n++ }' |
		while read -r module order; do
			xz -dcf "$module" >"$files/modules/$order.ko"
		done
	cp "$busybox" "$root/scripts/vm/init" "$files"
	(cd "$files" && find . | cpio --quiet -o -H newc) >"$initrd"
	rm -rf "$files"
}

python_requirements() {
	"$venv/bin/python" -c 'import sys, tomllib
print(*tomllib.load(sys.stdin.buffer)["project"]["dependencies"], sep="\n")' <"$root/pyproject.toml"
	printf '%s\n' hypothesis pytest pytest-timeout
}

add_python_packages() {
	local tree=$1 machine=$2 python packages
	python=$(readlink "$tree/usr/bin/python3")
	packages=$tree/usr/lib/python3/dist-packages
	"$venv/bin/pip" install --quiet --disable-pip-version-check --root-user-action=ignore \
		--no-compile --no-warn-conflicts --only-binary=:all: --python-version "${python#python}" \
		--platform "manylinux2014_$machine" --platform "manylinux_2_28_$machine" \
		--target "$packages" --requirement <(python_requirements) </dev/null
	echo /checkout >"$packages/dtl.pth"
	printf '%s\n' '#!/usr/bin/python3' 'from dtl.cli import main' 'raise SystemExit(main())' \
		>"$tree/usr/bin/dtl"
	chmod +x "$tree/usr/bin/dtl"
	# Bytecode is the same on every architecture, and takes minutes to make under emulation.
	if [[ -x /usr/bin/$python ]]; then
		"/usr/bin/$python" -m compileall -qq -s "$tree" -p / "$tree/usr/lib/$python" "$packages" || true
	fi
}
