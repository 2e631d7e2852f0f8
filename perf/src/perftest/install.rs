//! Has Maven fetch PerfTest and its dependencies.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use anyhow::{Context, Result, ensure};

const COPY_GOAL: &str = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies";

/// The directory of jars that [`fetch`] fills.
pub fn jars(directory: &Path, version: &str) -> PathBuf {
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
