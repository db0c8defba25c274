#!/bin/bash
# The first process of a node, in namespaces and cgroups of its own. Its folder is the current one.
set -eu
name=$1 addresses=$2 kubeconfig=$3
folder=$PWD

hostname "$name"
mount --bind "$folder" "$folder"
cd "$folder"

# A /sys with this node's links, and with its own cgroups alone.
hierarchies=$(cut -d: -f2 /proc/self/cgroup)
umount --recursive --lazy /sys
mount -t sysfs -o ro sysfs /sys
if [ -z "$hierarchies" ]; then
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mkdir -p /sys/fs/cgroup/init
    echo 1 >/sys/fs/cgroup/init/cgroup.procs
    sed 's/[^ ]*/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
else
    mount -t tmpfs tmpfs /sys/fs/cgroup
    for each in $hierarchies; do
        mkdir "/sys/fs/cgroup/${each#name=}"
        mount -t cgroup -o "${each/#name=/none,name=}" cgroup "/sys/fs/cgroup/${each#name=}"
    done
fi

# These settings are the whole machine's. The kubelet insists on six, and reads them from files.
for each in kernel vm fs; do
    mount --bind -o ro "/proc/sys/$each" "/proc/sys/$each"
done
for each in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(basename "${each%=*}")
    echo "${each#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${each%=*}"
done
mount --bind /dev/null /dev/kmsg

mount --bind /dev/null /etc/resolv.conf || true # a link into /run goes with the next line
mount -t tmpfs tmpfs /run
for each in lib log; do
    mkdir -p "$each"
    mount --bind "$each" "/var/$each"
done
mount -o remount,bind,ro /
mount --make-rshared /

keep_running() {
    while true; do
        "$@" >>"/var/log/$1.log" 2>&1 &
        echo $! >"/run/$1.pid"
        wait $! || sleep 1
    done
}

keep_running containerd --config containerd.toml &
keep_running kube-proxy --config kube-proxy.json &
until [ -S /run/containerd/containerd.sock ]; do sleep 0.1; done
keep_running kubelet --config kubelet.json --kubeconfig "$kubeconfig" --node-ip "$addresses" &
wait
