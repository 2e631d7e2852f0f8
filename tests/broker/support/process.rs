//! One run of the `leveret` binary: its command line, output, signals and memory.

use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::{env, fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;

use super::{Endpoint, KIB, eventually};

/// The binary, without any `LEVERET_*` variable that the tests were started with.
pub fn leveret() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_leveret"));
    for (name, _) in env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"LEVERET_") {
            command.env_remove(name);
        }
    }
    command
}

/// `leveret serve` on free loopback ports.
pub fn serve(data_dir: &Path) -> Command {
    let mut command = leveret();
    command.args(["serve", "--amqp", "127.0.0.1:0", "--http", "127.0.0.1:0", "--data-dir"]);
    command.arg(data_dir);
    command
}

/// Runs a command that must fail, and checks that its one line of explanation has these words.
#[track_caller]
pub fn assert_refused(command: &mut Command, mentions: &[&str]) {
    let mut process = Process::spawn(command);
    assert!(process.exit_status().code().is_some_and(|code| code != 0));
    assert_eq!(process.stdout(), "");
    let explanation = process.stderr();
    assert_eq!(explanation.lines().count(), 1);
    for word in mentions {
        assert!(explanation.contains(word), "{word:?} is not mentioned");
    }
}

/// A child that is killed when dropped, and whose log is shown if the test has failed.
pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        command.stdin(Stdio::null());
        command.stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        Self { child: command.spawn().expect("the binary starts"), stdout, stderr }
    }

    /// Waits for the ready line and returns the value that it gives for `key`.
    #[track_caller]
    pub fn announced(&mut self, key: &str) -> String {
        eventually("the broker is ready", || self.stdout().ends_with('\n') || !self.is_running());
        let line = self.stdout();
        let fields = line.strip_prefix("leveret ready ").expect("the broker says it is ready");
        let mut pairs = fields.split_whitespace().filter_map(|field| field.split_once('='));
        let (_, value) = pairs.find(|&(name, _)| name == key).expect("the ready line is whole");
        value.to_owned()
    }

    #[track_caller]
    pub fn endpoint(&mut self) -> Endpoint {
        let [amqp, http] = ["amqp", "http"].map(|port| self.announced(port).parse().unwrap());
        Endpoint { amqp, http, vhost: "/".into() }
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn exit_status(&mut self) -> ExitStatus {
        eventually("the process exits", || !self.is_running());
        self.child.wait().unwrap()
    }

    pub fn stdout(&self) -> String {
        fs::read_to_string(&self.stdout).unwrap()
    }

    pub fn stderr(&self) -> String {
        fs::read_to_string(&self.stderr).unwrap()
    }

    /// Resident bytes that no file backs. The kernel can take mapped segments back; not these.
    pub fn anonymous_memory(&self) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let value = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        value.trim_end_matches("kB").trim().parse::<usize>().unwrap() * KIB
    }

    /// The CPUs that the threads of this name may run on, as the kernel lists them.
    pub fn cpus_of(&self, thread: &str) -> Vec<String> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.child.id())).unwrap().flatten();
        let states = threads.filter_map(|it| fs::read_to_string(it.path().join("status")).ok());
        let named = states.filter(|status| status.starts_with(&format!("Name:\t{thread}\n")));
        let cpus = |status: String| {
            Some(status.split_once("Cpus_allowed_list:\t")?.1.lines().next()?.into())
        };
        named.filter_map(cpus).collect()
    }

    pub fn open_descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.child.id())).unwrap().count()
    }

    pub fn mappings(&self) -> usize {
        fs::read_to_string(format!("/proc/{}/maps", self.child.id())).unwrap().lines().count()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
        if thread::panicking() {
            eprintln!("--- the broker's log\n{}", self.stderr());
        }
    }
}
