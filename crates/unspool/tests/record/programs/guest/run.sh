#!/bin/sh
# Runs in the guest, where the whole machine and its sysctls are ours. The host judges what is left in out/.
#
# The programs burn by the clock that counts timer ticks, so that they get their samples however seldom the host runs
# the emulator; see burn.h. They burn twice as long as on the host.
export BURN_IN_TICKS=1 BURN_SECONDS=0.8 PYTHONHOME=/job PYTHONUTF8=1
uname -r >out/release
chmod 777 . out

# CAP_SYS_ADMIN, CAP_PERFMON and CAP_BPF, as the advised setcap gives.
capable='./as_user 21 38 39'

# Usage: [prefix=COMMAND] record NAME OPTIONS...
record() {
    name=$1
    shift
    echo "$(cut -d " " -f 1 /proc/uptime) $name" >&2
    # shellcheck disable=SC2086 # The prefix is several words, or none.
    ${prefix-} ./unspool record -F 299 -o "out/$name.folded" -o "out/$name.pb.gz" --stats "out/$name.json" "$@" \
        2>"out/$name.log" || echo "exit status $?" >>"out/$name.log"
}

# Usage: await_recording PID LOG
await_recording() {
    until grep -q recording "$2"; do
        kill -0 "$1"
        sleep 0.1
    done
}

# Usage: limit_locked_memory KIB
limit_locked_memory() {
    # shellcheck disable=SC3045 # busybox has it.
    ulimit -l "$1"
}

known_stacks() {
    record cases --walker kernel -- sh -e cases
    record checked --walker kernel --cross-check --no-symbols -- sh -e cross_checked
}

waits_and_calls() {
    record calls --walker kernel -e uprobe:./events:probed -- ./events
    record waits --walker kernel --wall -- ./waits calm >out/timings.log
    ./waits stand >ready &
    until [ -s ready ] && [ "$(cat /proc/$!/task/*/status | grep -c '^State:.S')" = 2 ]; do sleep 0.1; done
    record standing --walker kernel --off-cpu -d 0.5 -p $!
    ./unspool dump -p $! -o out/standing_now.folded >out/standing_now.log 2>&1 || true
    kill $!
}

wakers() {
    ip link set lo up
    record wakers --walker kernel --off-cpu -- ./wakers >/dev/null
}

kernel_events() {
    record kprobe --walker kernel -e kprobe:do_nanosleep -e tracepoint:syscalls:sys_enter_clock_nanosleep -- ./wakers >/dev/null
    record copied_kprobe --walker user -e kprobe:do_nanosleep -- ./wakers >/dev/null
}

labels_without_btf() {
    mount -t tmpfs none /sys/kernel/btf
    record labels --walker kernel -- sh -ec './requests ./sdk.so; ./labelled; ./syscall'
    umount /sys/kernel/btf
}

crashes() {
    record crash --walker kernel -- ./dying null-call
    ./as_user ./unspool dump -- ./dying thread-overflow 2>out/overflow.log || true
}

heap() {
    record heap --walker kernel --heap --heap-interval 1 -- ./entry_points
}

whole_machine() {
    mkfifo gate
    {
        ./chain
        # Workers in the kernel take down each network namespace.
        for _ in $(seq 30); do unshare -n true; done
    } <gate &
    work=$!
    ./unspool record -a -F 299 -o out/all.folded -o out/all.pb.gz --stats out/all.json 2>out/all.log &
    profiler=$!
    await_recording $profiler out/all.log
    : >gate
    wait $work
    kill $profiler
    wait $profiler
}

# The new CPU's events are opened long after most threads have given up CAP_SYS_ADMIN. While `meanwhile` burns, the
# emulator runs for long enough that the profiler hears of the CPU, which a sleep would not ensure.
hotplug() (
    second=/sys/devices/system/cpu/cpu1/online
    echo 0 >$second
    chmod 666 $second
    cp chain again
    cp chain meanwhile
    limit_locked_memory unlimited
    prefix=$capable record hotplug --walker kernel -- sh -ec "
        echo 1 >$second; taskset 2 ./meanwhile; taskset 2 ./chain
        echo 0 >$second; echo 1 >$second; taskset 2 ./meanwhile; taskset 2 ./again"
)

store_has_the_work() {
    ./unspool query --data store -o so_far.folded 2>/dev/null &&
        grep -qF vfs_read so_far.folded && grep -qF 'outer (bare.py)' so_far.folded
}

# The whole machine, with the capabilities of the systemd unit.
agent() (
    limit_locked_memory unlimited
    ./as_user 2 19 21 23 34 38 39 40 ./unspool agent --data store -F 99 --interval 1 2>out/agent.log &
    agent=$!
    await_recording $agent out/agent.log
    cat /proc/$agent/task/*/status >out/threads.log
    ./chain
    ./syscall
    ./python3.11 -S bare.py
    # An agent that is told to stop gives its last intervals only so long, and an emulator on a busy host can take
    # longer to read the kernel's names.
    for _ in $(seq 10); do
        if store_has_the_work; then
            break
        fi
        sleep 1
    done
    kill $agent
    wait $agent
    ./unspool query --data store -o out/agent.folded 2>>out/agent.log
)

few_capabilities() (
    prefix=$capable record capable_calls -e uprobe:./events:probed -- ./events
    prefix='./as_user 38 39' record refused -- ./chain
    ./as_user ./unspool doctor >out/advice.log 2>&1 || true
    # Linux's usual limit on locked memory, and then a far lower one.
    limit_locked_memory 8192
    prefix=$capable record capable --walker kernel -- ./chain
    limit_locked_memory 64
    prefix=$capable record locked -- ./chain
)

# Debian lets an ordinary user sample nothing. This is the remedy that unspool gives them, and Linux's own default.
no_privilege() (
    echo 2 >/proc/sys/kernel/perf_event_paranoid
    prefix=./as_user record unprivileged -- sh -ec './chain; ./timer timer'
)

hidden_kernel_names() {
    echo 2 >/proc/sys/kernel/kptr_restrict
    record restricted -- ./syscall
}

known_stacks
waits_and_calls
wakers
kernel_events
labels_without_btf
crashes
heap
./unspool doctor >out/doctor.log 2>&1 || true
whole_machine
hotplug
agent
few_capabilities
no_privilege
hidden_kernel_names
if [ -x oracles ]; then
    timeout 1200 ./oracles --ignored --nocapture --test-threads 1 in_a_guest >out/steps.log 2>&1 || true
fi
