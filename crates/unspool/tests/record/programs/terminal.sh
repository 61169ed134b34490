# shellcheck shell=sh
# Starts a shell in a tmux of its own, which ends with the script that sources this, and defines the means to drive it.

tmux() { command tmux -u -S socket -f /dev/null "$@"; }

keys() { tmux send-keys "$@"; }

# Repeats a command until it succeeds. The file `screen` is then what the terminal shows. Only a hang meets the limit.
await_success() {
    for _ in $(seq 4000); do
        tmux capture-pane -p >screen
        if "$@"; then
            return
        fi
        sleep 0.05
    done
    echo "never succeeded: $*"
    cat screen
    exit 1
}

# Waits until the screen has a line that matches an extended regular expression.
await() { await_success grep -Eq "$1" screen; }

trap 'tmux kill-server' EXIT
tmux new-session -d -x 100 -y 30 sh
