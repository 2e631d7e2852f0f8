//! Network namespaces without names, which go when this process and its children do.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

pub struct Namespace(File);

impl Namespace {
    pub fn create() -> Result<Self> {
        Self::current()?.within(|| {
            // SAFETY: the call takes no memory, and this flag leaves the descriptor table shared.
            #[expect(unsafe_code)]
            let result = unsafe { libc::unshare(libc::CLONE_NEWNET) };
            ensure!(result == 0, std::io::Error::last_os_error());
            Self::current()
        })
    }

    /// Sockets that `work` opens and processes that it starts stay in the namespace.
    pub fn within<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let before = Self::current()?;
        self.enter()?;
        let outcome = work();
        before.enter()?;
        outcome
    }

    pub fn run(&self, program: &str, arguments: &str) -> Result<()> {
        let mut command = Command::new(program);
        command.args(arguments.split_whitespace());
        let output =
            self.within(|| command.output().with_context(|| format!("cannot run {program}")))?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "`{program} {arguments}`: {}", complaint.trim());
        Ok(())
    }

    /// How `ip` can name it.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd())
    }

    fn current() -> Result<Self> {
        Ok(Self(File::open("/proc/thread-self/ns/net")?))
    }

    fn enter(&self) -> Result<()> {
        move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Network))
            .context("network namespaces need root, or `unshare --map-root-user --net`")
    }
}
