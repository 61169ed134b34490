def hoard = Array.new(64) { "x" * (1 << 20) }
def rest = [1].each { $stdin.read }

kept = hoard
$stdout.syswrite("ready\n")
rest
