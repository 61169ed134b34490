#!/usr/bin/env python3
"""Prints the tables of docs/runtimes.md. Usage: measure.py UNSPOOL [whole | hottest | churn [MINUTES]]"""

import contextlib
import http.client
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
import zipfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[3]
WORK = ROOT / "target/bench/runtimes"
TOOLCHAINS = Path(os.environ.get("UNSPOOL_TOOLCHAINS", ROOT / "target/toolchains"))
JAVA_HOME = TOOLCHAINS / "java-21/lib/jvm"
JAVA = f"{JAVA_HOME}/bin/java"
NODE = f"{TOOLCHAINS}/node-24/bin/node"

JAVAC = [f"{JAVA_HOME}/bin/javac", "-nowarn", "--patch-module", "java.xml=java.xml", "-d", "classes", "@sources"]
MAVEN = ["mvn", "--quiet", "-Dmaven.repo.local=repository", "clean", "package"]
ESLINT = ROOT / "crates/profile/viewer/node_modules/eslint/lib"
TSC = ["node_modules/typescript/lib/tsc.js", "--checkJs", "--strict", "--target", "esnext", "--outDir", "compiled"]
TSC += [str(path) for path in sorted(ESLINT.rglob("*.js"))]
POM = """<project><modelVersion>4.0.0</modelVersion>
<groupId>example</groupId><artifactId>server</artifactId><version>1</version>
<properties><maven.compiler.source>17</maven.compiler.source><maven.compiler.target>17</maven.compiler.target></properties>
</project>"""
ASYNC_PROFILER = "tools.profiler:async-profiler:4.6"


def run(*words: str) -> None:
    """tsc fails on what it checks, so the status is not looked at. A missing output shows a failure."""
    subprocess.run(words, check=False, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def prepare() -> None:
    if Path("libasyncProfiler.so").exists():
        return
    with zipfile.ZipFile(JAVA_HOME / "lib/src.zip") as sources:
        names = [name for name in sources.namelist() if name.startswith("java.xml/") and "module-info" not in name]
        sources.extractall(members=names)
    Path("sources").write_text("\n".join(name for name in names if name.endswith(".java")))
    run(JAVAC[0], "-d", ".", f"{HERE}/Server.java", f"{HERE}/Loading.java")
    run("npm", "install", "--prefix", ".", "typescript@5.9")
    Path("pom.xml").write_text(POM)
    Path("src/main/java").mkdir(parents=True, exist_ok=True)
    shutil.copy(HERE / "Server.java", "src/main/java")
    run(*MAVEN)
    run(*MAVEN[:3], "dependency:copy", f"-Dartifact={ASYNC_PROFILER}", "-DoutputDirectory=.")
    with zipfile.ZipFile(next(Path().glob("async-profiler-*.jar"))) as jar:
        Path("libasyncProfiler.so").write_bytes(jar.read("linux-x64/libasyncProfiler.so"))


@contextlib.contextmanager
def running(*words: str) -> Iterator[int]:
    process = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        yield process.pid
    finally:
        process.terminate()
        process.wait()


@contextlib.contextmanager
def requesting(port: int) -> Iterator[None]:
    """Keeps three clients busy, also while the server starts."""
    done = threading.Event()

    def request() -> None:
        while not done.is_set():
            try:
                with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
                    connection.request("GET", "/some/list")
                    connection.getresponse().read()
            except (OSError, http.client.HTTPException):
                time.sleep(0.05)

    for _ in range(3):
        threading.Thread(target=request).start()
    try:
        yield
    finally:
        done.set()


def record(unspool: str, *words: str) -> str:
    """Gives the cells of a table, and leaves the stacks in `out.folded`."""
    Path("stats.json").unlink(missing_ok=True)
    run(unspool, "record", "-o", "out.folded", "--stats", "stats.json", *words)
    stats = json.loads(Path("stats.json").read_text())
    stacks = stats["samples"] - stats["no_user_stack"]
    shares = [stats["complete"] / stacks, 1 - stats["interpreter_unread"] / stacks]
    return f"{stacks:,} | {shares[0]:.2%} | {shares[1]:.2%}"


def whole(unspool: str) -> None:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    programs = {
        "javac": JAVAC,
        "Maven": [*MAVEN, "--offline"],
        "Java's HTTP server": [JAVA, "Server", str(port)],
        "tsc": [NODE, *TSC],
        "Node's HTTP server": [NODE, f"{HERE}/server.cjs", str(port)],
    }
    print("| Program | Samples from launch | Whole | Named | Samples on attaching | Whole | Named |")
    for name, command in programs.items():
        with requesting(port) if "server" in name else contextlib.nullcontext():
            launched = record(unspool, "-d", "15", "--", *command)
            with running(*command) as pid:
                time.sleep(1)
                attached = record(unspool, "-d", "10", "-p", str(pid))
        print(f"| {name} | {launched} | {attached} |", flush=True)


def innermost(path: str, suffix: str) -> Counter[str]:
    """Counts each stack for its innermost frame of javac, or of the script whose frames have `suffix`."""
    counts: Counter[str] = Counter()
    for line in Path(path).read_text().splitlines():
        stack, count = line.rsplit(" ", 1)
        for frame in reversed(stack.split(";")):
            name = frame.split("_[")[0].replace("/", ".")
            if name.endswith(suffix) if suffix else name.startswith("com.sun.tools.javac."):
                counts[name.removesuffix(suffix).removeprefix("com.sun.tools.javac.")] += int(count)
                break
    return counts


def innermost_in_cpu_profile(path: str) -> Counter[str]:
    profile = json.loads(Path(path).read_text())
    frames = {node["id"]: node["callFrame"] for node in profile["nodes"]}
    parents = {child: node["id"] for node in profile["nodes"] for child in node.get("children", [])}
    counts: Counter[str] = Counter()
    for node in profile["samples"]:
        while node in parents and not frames[node]["url"].endswith("_tsc.js"):
            node = parents[node]
        if node in parents:
            counts[frames[node]["functionName"] or f"(anonymous:{frames[node]['lineNumber'] + 1})"] += 1
    return counts


def compare(title: str, theirs: Counter[str], ours: Counter[str]) -> None:
    ranks = [name for name, _ in ours.most_common()]
    print(f"| The ten hottest by {title} | Its share | Ours | Our rank |")
    for name, count in theirs.most_common(10):
        rank = ranks.index(name) + 1 if name in ranks else "none"
        print(f"| `{name}` | {count / theirs.total():.1%} | {ours[name] / ours.total():.1%} | {rank} |")


def hottest(unspool: str) -> None:
    # An agent makes the JVM keep more debug records, so each profiler has runs of its own.
    theirs: Counter[str] = Counter()
    ours: Counter[str] = Counter()
    for _ in range(3):
        run(*JAVAC, f"-J-agentpath:{WORK}/libasyncProfiler.so=start,event=cpu,interval=1ms,collapsed,file=async.folded")
        theirs += innermost("async.folded", "")
        record(unspool, "--", *JAVAC)
        ours += innermost("out.folded", "")
    compare("async-profiler", theirs, ours)
    record(unspool, "--", NODE, "--cpu-prof", "--cpu-prof-name=tsc.cpuprofile", *TSC)
    compare("`--cpu-prof`", innermost_in_cpu_profile("tsc.cpuprofile"), innermost("out.folded", " (_tsc.js)"))


def churn(unspool: str, minutes: str = "60") -> None:
    shutil.rmtree("store", ignore_errors=True)
    with (
        running(JAVA, "-Xmx64m", "-XX:MaxMetaspaceSize=64m", "Loading") as java,
        running(NODE, f"{HERE}/evaluating.cjs") as node,
        running(unspool, "agent", "--data", "store", "-F", "997", "-p", f"{java},{node}") as agent,
    ):
        print("| Minute | Resident MiB |")
        for minute in range(1, int(minutes) + 1):
            time.sleep(60)
            pages = int(Path(f"/proc/{agent}/statm").read_text().split()[1])
            print(f"| {minute} | {pages * os.sysconf('SC_PAGESIZE') >> 20} |", flush=True)


def main() -> None:
    unspool = str(Path(sys.argv[1]).resolve())
    WORK.mkdir(parents=True, exist_ok=True)
    os.chdir(WORK)
    # Maven downloads with the machine's own Java, which has the machine's certificates.
    prepare()
    os.environ["JAVA_HOME"] = str(JAVA_HOME)
    sections = sys.argv[2:] or ["whole", "hottest"]
    if "whole" in sections:
        whole(unspool)
    if "hottest" in sections:
        hottest(unspool)
    if sections[0] == "churn":
        churn(unspool, *sections[1:])


if __name__ == "__main__":
    main()
