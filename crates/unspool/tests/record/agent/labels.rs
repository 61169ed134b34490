//! The labels by which stored samples are found, and by which processes are left out.

use super::query::{LEAST_SAMPLES, QUERY, count_all, count_chain};
use crate::harness::programs::CHAIN;
use crate::harness::{Agent, Cgroup, Scratch};

const POD_UID: &str = "11111111-2222-3333-4444-555555555555";

fn container_id() -> String {
    "5f".repeat(32)
}

#[test]
fn samples_are_found_by_every_label_and_by_time() {
    let scratch = Scratch::new(&format!("{CHAIN}; cp app other"));
    let group = Cgroup::new(&scratch);
    let id = container_id();
    let agent = Agent::start(&scratch, "--data data --cgroup group --label zone=a");
    group.run("web.service", "echo $$ >pid; exec ./app");
    agent.await_intervals(2);
    scratch.run("date +%Y-%m-%dT%H:%M:%S.%N%:z >between");
    agent.await_intervals(2);
    group.run(&format!("pod{POD_UID}/{id}"), "./other");
    assert!(agent.get("/healthz").contains(" 200 "));
    assert!(agent.metric("process_resident_memory_bytes") > 1_000_000);
    let totals = agent.stop();

    let everything = "--since 1h --where zone=a --where host=$(uname -n)";
    assert_eq!(count_all(&scratch, everything), totals.taken);

    let in_unit = count_chain(&scratch, "--where thread=app");
    assert!(in_unit >= LEAST_SAMPLES, "{in_unit}");
    for options in [
        "--where unit=web.service",
        "--where pid=$(cat pid)",
        "--where executable=$PWD/app",
        "--until $(cat between)",
    ] {
        assert_eq!(count_chain(&scratch, options), in_unit, "{options}");
    }

    let in_pod = count_chain(&scratch, "--where thread=other");
    assert!(in_pod >= LEAST_SAMPLES, "{in_pod}");
    for options in [
        &format!("--where container_id={id}"),
        &format!("--where pod_uid={POD_UID}"),
        "--where 'cgroup=*/pod*'",
        "--where executable=other",
        "--since $(cat between)",
    ] {
        assert_eq!(count_chain(&scratch, options), in_pod, "{options}");
    }

    scratch.run(&format!(
        "{QUERY} -o out.pb.gz; go tool pprof -tags out.pb.gz >tags 2>&1
        {QUERY} --labels >labels; {QUERY} >report"
    ));
    scratch.assert_file_has("tags", "): web.service");
    scratch.assert_file_has("labels", "unit=web.service");
    scratch.assert_file_has("report", "inner");
}

#[test]
fn a_process_that_a_filter_rejects_is_not_sampled() {
    let scratch = Scratch::new(&format!("{CHAIN}; cp app other"));
    scratch.run(
        "unspool agent --data data -F 199 --where 'executable=ot*' \
            -- sh -c './app; ./other; exec ./app'",
    );
    assert_eq!(count_all(&scratch, "--where executable!=other"), 0);
    assert!(count_chain(&scratch, "") >= LEAST_SAMPLES);
}

#[test]
fn a_pods_names_come_from_the_kubelets_links() {
    let scratch = Scratch::new(CHAIN);
    let group = Cgroup::new(&scratch);
    let id = container_id();
    let with_link = format!(
        r#"unshare -m sh -ec 'mount -t tmpfs none /var/log; mkdir /var/log/containers
        ln -s gone /var/log/containers/web-7d9_shop_front-end-{id}.log; exec "$@"' -"#
    );
    let arguments = "--data data --where namespace=shop --cgroup group";
    let agent = Agent::start_under(&scratch, &with_link, arguments);
    group.run(&id, "exec ./app");
    agent.stop();

    scratch.run(&format!("{QUERY} --labels >labels"));
    for label in ["pod=web-7d9\n", "namespace=shop\n", "container=front-end\n"] {
        scratch.assert_file_has("labels", label);
    }
}
