//! A real ext4 on a `Drive`, through a loop device. Mounting it takes root.

use std::fs::{self, File};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use fuser::{BackgroundSession, Config, Session};
use tempfile::{TempDir, tempdir};

use super::drive::Drive;
use super::{Broker, MIB, only_leveret, skip};

const SIZE: usize = 32 * MIB;

/// Runs a story on one shard and on four, each time on a new volume, if one can be mounted.
pub fn on_a_volume(settings: &[&str], story: impl Fn(&Volume, &mut Broker)) {
    only_leveret(|| {
        for shards in [1, 4] {
            println!("on {shards} shard(s)");
            let volume = match Volume::new() {
                Ok(volume) => volume,
                Err(error) => {
                    return skip(&format!("it needs root, FUSE and a loop device: {error}"));
                }
            };
            story(&volume, &mut Broker::start_under(&volume.root(), shards, settings));
        }
    });
}

/// The fields are dropped in this order, from the top of the stack down.
pub struct Volume {
    _ext4: Janitor,
    _image: Janitor,
    _session: BackgroundSession,
    directory: TempDir,
    pub drive: Drive,
}

impl Volume {
    fn new() -> io::Result<Self> {
        let (directory, drive) = (tempdir()?, Drive::new(SIZE));
        let [image, root] = ["image", "root"].map(|name| directory.path().join(name));
        File::create(&image)?;
        fs::create_dir(&root)?;
        let _session = Session::new(drive.clone(), &image, &Config::default())?.spawn()?;
        let (_image, _ext4) = (Janitor::of(&image)?, Janitor::of(&root)?);
        let volume = Self { _ext4, _image, _session, directory, drive };
        // With no blocks kept for root, it fills as it would for any user.
        let options = ["-q", "-F", "-m0", "-b4096", "-Enodiscard,lazy_itable_init=0"];
        run(Command::new("mkfs.ext4").args(options).arg(image))?;
        volume.mount()?;
        Ok(volume)
    }

    pub fn root(&self) -> PathBuf {
        self.directory.path().join("root")
    }

    /// Leaves only what the drive had flushed when it failed. The broker must have exited.
    pub fn power_cycle(&self) {
        // The kernel closes a dead process's io_uring, and so its files, a little later.
        let unmount = || run(Command::new("umount").arg(self.root()));
        super::eventually("the volume is unmounted", || unmount().is_ok());
        self.drive.power_cycle();
        self.mount().unwrap();
    }

    fn mount(&self) -> io::Result<()> {
        let image = self.directory.path().join("image");
        run(Command::new("mount").args(["-text4", "-oloop"]).arg(image).arg(self.root()))
    }
}

/// A process that unmounts a path once its input closes, so even if the tests are killed.
struct Janitor(Child);

impl Janitor {
    fn of(path: &Path) -> io::Result<Self> {
        let mut command = Command::new("sh");
        command.args(["-c", r#"read -r line; umount --no-canonicalize --lazy "$0""#]).arg(path);
        // Its own group keeps Ctrl-C away from it.
        command.stdin(Stdio::piped()).stderr(Stdio::null()).process_group(0).spawn().map(Self)
    }
}

impl Drop for Janitor {
    fn drop(&mut self) {
        // This closes its input first.
        self.0.wait().ok();
    }
}

fn run(command: &mut Command) -> io::Result<()> {
    let output = command.output()?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    output.status.success().then_some(()).ok_or_else(|| io::Error::other(complaint.trim()))
}
