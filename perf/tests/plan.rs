//! Plans for a real broker: the `leveret` that `cargo test --workspace` builds beside this crate's
//! binary. No figure is checked, since all of them depend on the machine.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

const SCENARIO: &str = "\u{feff}name = '<R&D>'\r
workload = { queues = 2, fanout = true, consumers = 2, prefetch = 10, work = '100us' }\r
objective = { percentile = 'p50', latency = '1m' }\r
demand = { rate = 1000, headroom = 0.2, cores_per_node = 2, outage = '1m' }\r
";

#[test]
fn a_plan_comes_as_text_json_and_html() {
    if std::thread::available_parallelism().unwrap().get() < 2 {
        return eprintln!("skipped: the broker and the generator need a CPU each");
    }
    let program = Path::new(env!("CARGO_BIN_EXE_leveret-perf"));
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let read = |name| fs::read_to_string(directory.path().join(name)).unwrap();
    fs::write(directory.path().join("scenario.toml"), SCENARIO).unwrap();
    let flags = "plan scenario.toml --launch leveret --seconds 0.4 --warmup 0.05 --rounds 1 \
                 --backlog-bytes 1M --verify --json plan.json --html plan.html --leveret";

    let output = Command::new(program)
        .args(flags.split(' '))
        .arg(program.with_file_name("leveret"))
        .current_dir(&directory)
        .output()
        .unwrap();

    let [text, progress] = [output.stdout, output.stderr].map(|t| String::from_utf8(t).unwrap());
    assert!(text.starts_with("# Capacity plan: <R&D>"), "{progress}");
    let plan: Value = serde_json::from_str(&read("plan.json")).unwrap();
    assert!(
        plan["measured"]["flat_out"]["network_bytes_per_message"].as_f64() > Some(3.0 * 1024.0)
    );
    assert_eq!(output.status.success(), plan["projected"].is_object());
    let html = read("plan.html");
    assert!(html.contains("&lt;R&amp;D&gt;") && html.contains("<svg"));
}
