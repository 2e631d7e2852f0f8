//! Has Maven fetch PerfTest and its dependencies, and runs it from there.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{fs, io};

use anyhow::{Context, Result, ensure};

const COPY_GOAL: &str = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies";

/// Runs the PerfTest that [`fetch`] got, with its output piped.
pub fn command(directory: &Path, version: &str, broker: SocketAddr) -> Command {
    let mut java = Command::new("java");
    java.args(["-Duser.language=en", "-Duser.country=US", "-Dfile.encoding=UTF-8"])
        .args(["-Dstdout.encoding=UTF-8", "-cp"])
        .arg(jars(directory, version).join("*"))
        .args(["com.rabbitmq.perf.PerfTest", "-h", &format!("amqp://{broker}")])
        // Without recovery, a dropped connection ends the run instead of passing unseen.
        .arg("-dcr")
        .stdout(Stdio::piped());
    java
}

fn jars(directory: &Path, version: &str) -> PathBuf {
    directory.join(format!("perftest-{version}"))
}

pub fn fetch(directory: &Path, version: &str) -> Result<()> {
    ensure!(
        version.chars().all(|c| c.is_ascii_alphanumeric() || ".-".contains(c)),
        "`{version}` is not a version"
    );
    let jars = jars(directory, version);
    let installed = jars.join(".installed");
    if installed.exists() {
        return Ok(());
    }
    eprintln!("fetching PerfTest {version} into {}", jars.display());
    fs::create_dir_all(&jars)?;
    fs::write(jars.join("pom.xml"), include_str!("pom.xml"))?;
    let status = Command::new("mvn")
        .args(["--batch-mode", "--quiet", COPY_GOAL, "-DoutputDirectory=."])
        .arg(format!("-Dperftest.version={version}"))
        .current_dir(&jars)
        .stdout(io::stderr())
        .status()
        .context("cannot run mvn; PerfTest needs Maven and Java")?;
    ensure!(status.success(), "Maven could not fetch PerfTest {version}");
    fs::File::create(installed)?;
    Ok(())
}
