#!/bin/sh
# Runs in a stock Debian, and uses what is shipped as the docs say to. The host judges what is left in out/.
export BURN_SECONDS=2 BURN_IN_TICKS=1

step() {
    echo "$(cut -d ' ' -f 1 /proc/uptime) $1"
}

# Repeats a command until it succeeds.
await() {
    for _ in $(seq 300); do
        "$@" && return
        sleep 1
    done
    echo "never succeeded: $*"
    journalctl --no-pager -n 40
    return 1
}

# as USER COMMAND...
as() {
    user=$1
    shift
    setpriv --reuid "$user" --regid "$user" --init-groups "$@"
}

# store_has FOLDER FILTER NAME: writes out/NAME.folded, and succeeds if that has the known stack.
store_has() {
    unspool query --data "$1" --where "$2" -o "out/$3.folded" 2>/dev/null && grep -q 'middle;inner' "out/$3.folded"
}

has_logged() {
    "$@" 2>&1 | grep -q 'unspool: recording'
}

sysctl -n kernel.perf_event_paranoid >out/paranoid
dpkg -i unspool_*.deb
useradd -m worker
useradd admin
echo 'admin ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/admin
install -o worker -m 700 chain /home/worker/
chmod 777 out

step unit
echo 'OPTIONS=--listen 7172 --label region=eu' >/etc/default/unspool-agent
systemctl enable --now unspool-agent
await has_logged journalctl -u unspool-agent
cat "/proc/$(systemctl show -P MainPID unspool-agent)"/task/*/status >out/unit.threads
# The work runs on a CPU that has lost its events since the agent started.
echo 0 >/sys/devices/system/cpu/cpu1/online
echo 1 >/sys/devices/system/cpu/cpu1/online
systemd-run --wait --unit work --uid worker -E BURN_SECONDS=5 -E BURN_IN_TICKS=1 taskset 2 /home/worker/chain
await store_has /var/lib/unspool unit=work.service unit
unspool query --data /var/lib/unspool --where region=eu -o out/machine.folded
curl -sS localhost:7172/healthz >out/unit.health

step serve
as admin sudo unspool serve --data /var/lib/unspool &
await curl -fsS -o /dev/null localhost:7171/api/span
for user in admin worker; do
    as $user curl -sS -o /dev/null -w "$user %{http_code}\n" localhost:7171/profile.folded >>out/serve.log
done
systemctl stop unspool-agent
systemctl show -P Result unspool-agent >out/unit.result
journalctl -u unspool-agent >out/unit.log
# Only now is the last interval of the work sure to be stored.
store_has /var/lib/unspool unit=work.service unit
mv /var/lib/unspool /var/lib/unspool.unit

step setcap
as worker unspool doctor >out/before.log || true
# shellcheck disable=SC2016 # The backquotes are the message's.
advice=$(sed -n 's/.*`\(sudo setcap [^`]*\)`.*/\1/p' out/before.log | head -n 1)
as admin sh -ec "$advice"
as worker unspool doctor >out/after.log || true
as worker unspool record -F 299 -o out/setcap.folded -o out/setcap.pb.gz --stats out/setcap.json -- /home/worker/chain \
    2>out/setcap.log

# With no registry, the Dockerfile's first stage is replaced by a folder with what it would make.
step image
mkdir -p built/etc/ssl/certs
cp /etc/ssl/certs/ca-certificates.crt built/etc/ssl/certs/
cp unspool-*-x86_64 built/unspool
podman build --pull=never --build-context build=built -f Dockerfile -t "$(sed -n 's/^ *image: //p' daemonset.yaml)" built

# The manifest is as shipped, but for what needs a cluster. podman fills in no names or addresses, and runs a probe
# with the image's curl, which it has none of. A store stands in for the collector.
step daemonset
sed -e '1,/^---/d' -e '/^ *env:/,/status.podIP/d' -e '/livenessProbe:/,/timeoutSeconds/d' \
    -e 's/.(NODE_NAME)/node/; s/.(POD_IP)/0.0.0.0/' -e 's|--push=.*|--data=/var/lib/unspool/store|; /--spool=/d' \
    daemonset.yaml >out/played.yaml
podman kube play out/played.yaml
agent=unspool-pod-agent
await has_logged podman logs $agent
cat "/proc/$(podman inspect -f '{{.State.Pid}}' $agent)"/task/*/status >out/pod.threads
systemd-run --wait --unit work --uid worker -E BURN_SECONDS=5 -E BURN_IN_TICKS=1 /home/worker/chain
await store_has /var/lib/unspool/store unit=work.service pod
address=$(podman inspect -f '{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}' $agent)
curl -sS "$address:7172/healthz" >out/pod.health
podman stop --time 60 $agent
podman logs $agent >out/pod.log 2>&1
store_has /var/lib/unspool/store unit=work.service pod
step end
