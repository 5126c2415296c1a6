# Runs in the guest: unpacks the checkout, runs the host's command in it, and powers off.
# shellcheck shell=bash

export PATH=/usr/bin:/bin:/usr/sbin:/sbin HOME=/root TERM=dumb LANG=C.UTF-8
export DTL_GUEST=1 DTL_REQUIRE_KERNEL=1 DTL_TEST_PATIENCE=1800
# pytest would rewrite the assertions in every plug-in, which takes minutes here.
export PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 PYTEST_PLUGINS=pytest_timeout
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t tmpfs tmp /tmp
ln -s /proc/self/fd /dev/fd
stty -onlcr
busybox ip link set lo up
[[ -f /etc/ld.so.cache ]] || ldconfig

cd /checkout || exit
find . -type f ! -name '*.pyc' -delete
tar -xf /share/checkout.tar
tar -Pxf /share/copies.tar
uname -srm
bash /share/command </dev/null
status=$?
# The kernel marks itself after a bad page (bit 5), an oops (bit 7) or a warning (bit 9).
if (($(</proc/sys/kernel/tainted) & (1 << 5 | 1 << 7 | 1 << 9))); then
	echo "The guest's kernel reported a fault of its own: see the console above."
	status=1
fi
echo $status >/share/status
busybox sync
busybox poweroff -f
