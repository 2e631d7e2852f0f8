//! Installs RabbitMQ, and starts a node that shares nothing with any other on the machine.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, io};

use anyhow::{Context, Result, ensure};

use super::{Launcher, Seat, Server, node_name};
use crate::process::{Process, pause};

const VERSION: &str = "4.2.5";
/// Recovering a large backlog takes many minutes.
const START_TIMEOUT: Duration = Duration::from_secs(3600);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Returns the path of `rabbitmq-server`, after fetching it from conda-forge if need be.
pub fn install(directory: &Path) -> Result<PathBuf> {
    let prefix = directory.join(format!("rabbitmq-{VERSION}"));
    let installed = prefix.join(".installed");
    if !installed.exists() {
        eprintln!("installing RabbitMQ {VERSION} into {}", prefix.display());
        let status = Command::new("micromamba")
            .args(["create", "--yes", "--quiet", "--channel", "conda-forge", "--prefix"])
            .arg(&prefix)
            .arg(format!("rabbitmq-server={VERSION}"))
            .stdout(io::stderr())
            .status()
            .context("cannot run micromamba; install it, or name a RabbitMQ with --rabbitmq")?;
        ensure!(status.success(), "micromamba could not install RabbitMQ {VERSION}");
        File::create(installed)?;
    }
    Ok(prefix.join("bin/rabbitmq-server"))
}

/// Erlang would otherwise start one as a daemon, and that would outlive us.
pub struct PortMapper {
    port: u16,
    _process: Process,
}

impl PortMapper {
    pub fn start(launcher: &Launcher) -> Result<Self> {
        let [address, _] = free_addresses()?;
        let mut command = Command::new("epmd");
        command.env("PATH", path_with(launcher.program.parent())?);
        command.args(["-address", "127.0.0.1", "-port", &address.port().to_string()]);
        // It complains of every connection that only looks whether it is there.
        let mut process = Process::spawn(command.stderr(Stdio::null()), &launcher.cpus)?;
        await_listener(&mut process, address)?;
        Ok(Self { port: address.port(), _process: process })
    }
}

pub fn spawn(launcher: &Launcher, data: &Path, seat: Option<&Seat>, log: File) -> Result<Server> {
    let [amqp, distribution] = free_addresses()?;
    let amqp = seat.map_or(amqp, |seat| seat.amqp);
    let path = path_with(launcher.program.parent())?;
    let port_mapper = match seat.and_then(|seat| seat.port_mapper.clone()) {
        Some(shared) => shared,
        None => PortMapper::start(launcher)?.into(),
    };

    let [certificate, key] = launcher.tls_files().map(|file| file.display().to_string());
    let listener = match launcher.is_tls {
        false => format!("listeners.tcp.1 = {amqp}"),
        true => format!(
            "listeners.tcp = none\nlisteners.ssl.1 = {amqp}\nssl_options.verify = verify_none\n\
             ssl_options.certfile = {certificate}\nssl_options.keyfile = {key}"
        ),
    };
    let mut config = format!("{listener}\ndistribution.listener.interface = 127.0.0.1\n");
    if let Some(seat) = seat {
        config += "cluster_formation.peer_discovery_backend = classic_config\n";
        for index in 0..=seat.index {
            let name = erlang_name(index);
            config += &format!("cluster_formation.classic_config.nodes.{} = {name}\n", index + 1);
        }
        let cookie = data.join(".erlang.cookie");
        fs::write(&cookie, &seat.secret)?;
        fs::set_permissions(cookie, Permissions::from_mode(0o600))?;
    }
    fs::write(data.join("rabbitmq.conf"), config + &launcher.settings.join("\n") + "\n")?;
    fs::write(data.join("enabled_plugins"), format!("[{}].\n", launcher.plugins.join(",")))?;
    let mut command = Command::new(&launcher.program);
    command
        .env("PATH", path)
        .env("HOME", data)
        .env("LANG", "C.UTF-8")
        .env("ERL_EPMD_ADDRESS", "127.0.0.1")
        .env("ERL_EPMD_PORT", port_mapper.port.to_string())
        .env("RABBITMQ_DIST_PORT", distribution.port().to_string())
        .env("RABBITMQ_NODENAME", erlang_name(seat.map_or(0, |seat| seat.index)))
        .env("RABBITMQ_LOGS", "-")
        // The start script then becomes the Erlang VM instead of running it as a child.
        .env("RUNNING_UNDER_SYSTEMD", "true");
    for (variable, name) in [
        ("RABBITMQ_CONFIG_FILE", "rabbitmq.conf"),
        ("RABBITMQ_ADVANCED_CONFIG_FILE", "advanced.config"),
        ("RABBITMQ_CONF_ENV_FILE", "rabbitmq-env.conf"),
        ("RABBITMQ_ENABLED_PLUGINS_FILE", "enabled_plugins"),
        ("RABBITMQ_MNESIA_BASE", "store"),
        ("RABBITMQ_LOG_BASE", "log"),
        ("RABBITMQ_PID_FILE", "pid"),
    ] {
        command.env(variable, data.join(name));
    }
    let mut process = Process::spawn(command.stdout(log.try_clone()?).stderr(log), &launcher.cpus)?;
    await_listener(&mut process, amqp)?;

    ensure!(
        fs::read_to_string(data.join("pid"))?.trim() == process.id().to_string(),
        "{} is a wrapper; name the sbin/rabbitmq-server that it runs",
        launcher.program.display()
    );
    Ok(Server {
        address: amqp,
        http_address: None,
        trust: None,
        process,
        _port_mapper: Some(port_mapper),
    })
}

fn erlang_name(index: usize) -> String {
    format!("{}@localhost", node_name(index))
}

fn await_listener(process: &mut Process, address: SocketAddr) -> Result<()> {
    let started = Instant::now();
    while TcpStream::connect(address).is_err() {
        ensure!(process.is_running()?, "it exited");
        ensure!(started.elapsed() < START_TIMEOUT, "it never listened on {address}");
        pause(POLL_INTERVAL)?;
    }
    Ok(())
}

/// Both are bound at once, so that they differ.
fn free_addresses() -> Result<[SocketAddr; 2]> {
    let bind = || TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    let (first, second) = (bind()?, bind()?);
    Ok([first.local_addr()?, second.local_addr()?])
}

/// A self-contained installation keeps `erl` and `epmd` beside `rabbitmq-server`.
fn path_with(directory: Option<&Path>) -> Result<OsString> {
    let inherited = env::var_os("PATH").unwrap_or_default();
    let directories = directory.map(PathBuf::from).into_iter().chain(env::split_paths(&inherited));
    Ok(env::join_paths(directories)?)
}
