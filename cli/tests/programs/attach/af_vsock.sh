#!/bin/sh
# Runs in an emulated guest, which is the host of a guest of its own: AF_VSOCK stays off the real machine.
set -eu

for module in /workspace/modules/*; do
    ./load_module "$module"
done
mkfifo /tmp/console
qemu-system-x86_64 -accel kvm -cpu host -m 400 -nodefaults -display none -serial stdio -no-reboot \
    -kernel /kernel/vmlinuz -initrd initramfs -append 'console=ttyS0 quiet panic=-1' \
    -device vhost-vsock-pci,guest-cid=7 < /tmp/console > /tmp/screen &
vmm=$!
exec 3> /tmp/console
/opt/porthole --store /workspace/inner attach --vsock-cid 7 --vmm-pid "$vmm" 2> /tmp/said &
attach=$!
until grep -q 'has answered' /tmp/said && grep -q '<done' /tmp/screen; do
    kill -0 "$vmm" "$attach"
    sleep 1
done
echo '/bin/true over AF_VSOCK; echo ran' >&3
until grep -q ran /tmp/screen; do
    sleep 1
done
kill "$attach"
wait "$attach"
