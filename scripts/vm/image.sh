# Makes a guest for scripts/test-vm: a kernel, an initrd and a disk. Packages are unpacked and
# never configured, so nothing of the guest's architecture has to run here.
# shellcheck shell=bash

guest_packages=base-files,bash,busybox-static,coreutils,dash,findutils,grep,procps,sed,tar,util-linux
guest_packages+=,g++,gcc,libbpfcc,libc-bin,libc6-dev,mount,python3,sqlite3,systemtap-sdt-dev

# The disk lasts from boot to boot, and with it dtl's cache and Python's bytecode.
need_image() {
	local image=$1 suite=$2 machine=$3 tree=$1/tree architecture=amd64 state
	state=$(cat "$root"/scripts/vm/{image.sh,init} <(python_requirements) | cksum)
	[[ -f $image/made && $(<"$image/made") == "$state" ]] && return 0
	[[ $machine == aarch64 ]] && architecture=arm64
	echo "Making $image" >&2
	rm -rf "$image"
	mkdir -p "$image"
	mmdebstrap --quiet --variant=extract --architectures="$architecture" \
		--include="$guest_packages,linux-image-$architecture" "$suite" "$tree" </dev/null
	mv "$tree"/boot/vmlinuz-* "$image/kernel"
	make_initrd "$tree" "$image/initrd"
	add_python_packages "$tree" "$machine"
	printf '%s\n' root:x:0:0::/root:/bin/bash nobody:x:65534:65534::/:/bin/false >"$tree/etc/passwd"
	rm -rf "$tree"/{lib/modules,usr/lib/modules,usr/share/{doc,locale,man}}
	mkfs.ext4 -q -d "$tree" "$image/disk" 4G >/dev/null
	rm -rf "$tree"
	echo "$state" >"$image/made"
}

make_initrd() {
	local tree=$1 initrd=$2 files=$2.files release module
	[[ -e $tree/lib ]] || ln -s usr/lib "$tree/lib"
	release=$(ls "$tree/lib/modules")
	mkdir -p "$files"/{modules,dev,root}
	depmod -b "$tree" "$release" 2>/dev/null
	modprobe -d "$tree" -S "$release" --show-depends -a \
		virtio_pci virtio_blk crc32c_generic ext4 9pnet_virtio 9p |
		awk '$1 == "insmod" && !seen[$2]++ { printf "%s %02d\n", $2, n++ }' |
		while read -r module order; do
			xz -dcf "$module" >"$files/modules/$order.ko"
		done
	cp "$(find "$tree"/{,usr/}bin/ -name busybox | head -n 1)" "$root/scripts/vm/init" "$files"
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
