//! Which broker is meant, and how a socket to it is opened.

use std::error::Error;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::{env, fmt, io};

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::Uri;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::config::Config;
use crate::links::ClientTls;
use crate::runtime::{client_config, with_ctl_socket};

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    /// A local broker's directory [default: LEVERET_DATA_DIR, leveret-data or /var/lib/leveret]
    #[arg(long, global = true, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// A remote broker, as http[s]://HOST:PORT [default: LEVERET_CTL_URL]
    #[arg(long, global = true)]
    url: Option<String>,
    /// Who logs in at the URL [default: LEVERET_CTL_USER]
    #[arg(long, global = true, value_name = "NAME")]
    user: Option<String>,
    /// That user's password. LEVERET_CTL_PASSWORD keeps it out of the list of processes
    #[arg(long, global = true)]
    password: Option<String>,
    /// PEM certificates to trust in place of the system's [default: LEVERET_CTL_CA_FILE]
    #[arg(long, global = true, value_name = "FILE")]
    ca_file: Option<String>,
}

pub enum Target {
    /// With no directory named, each try looks again, since a starting broker may yet make one.
    Local(Option<PathBuf>),
    Remote(Remote),
}

pub struct Remote {
    /// With its port.
    pub authority: String,
    /// What a proxy puts before `/api`.
    pub prefix: String,
    pub user: String,
    pub authorization: String,
    tls: Option<(TlsConnector, ServerName<'static>)>,
}

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

const PACKAGED_DATA_DIR: &str = "/var/lib/leveret";

impl Options {
    /// Flags win over variables, and among variables the URL wins.
    pub fn resolve(&self) -> Result<Target, Box<dyn Error>> {
        let url = match (&self.url, &self.data_dir) {
            (Some(_), Some(_)) => return Err("give --url or --data-dir, not both".into()),
            (_, Some(_)) => None,
            (url, None) => or_variable(url, "LEVERET_CTL_URL"),
        };
        match url {
            Some(url) => self.remote(&url).map(Target::Remote),
            None if self.user.is_some() || self.password.is_some() || self.ca_file.is_some() => {
                Err("--user, --password and --ca-file need --url".into())
            }
            None => {
                let variable = || env::var_os("LEVERET_DATA_DIR").map(PathBuf::from);
                Ok(Target::Local(self.data_dir.clone().or_else(variable)))
            }
        }
    }

    fn remote(&self, url: &str) -> Result<Remote, Box<dyn Error>> {
        // The error does not quote the URL, which may hold a password.
        let malformed = "the URL must be http[s]://HOST:PORT, with no user or password in it";
        let url = url.parse::<Uri>().ok().filter(|url| url.query().is_none()).ok_or(malformed)?;
        let (host, authority) = url.host().zip(url.authority()).ok_or(malformed)?;
        let port = match (url.scheme_str(), authority.as_str().strip_prefix(host)) {
            (Some("http"), Some("")) => 80,
            (Some("https"), Some("")) => 443,
            (Some("http" | "https"), Some(_)) if !authority.as_str().contains('@') => {
                url.port_u16().ok_or(malformed)?
            }
            _ => return Err(malformed.into()),
        };
        let tls = match url.scheme_str() {
            Some("https") => {
                let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())?;
                Some((connector(or_variable(&self.ca_file, "LEVERET_CTL_CA_FILE"))?, name))
            }
            _ if self.ca_file.is_some() => return Err("--ca-file needs an https URL".into()),
            _ => None,
        };
        let user = or_variable(&self.user, "LEVERET_CTL_USER").ok_or("a URL needs --user")?;
        let password = or_variable(&self.password, "LEVERET_CTL_PASSWORD")
            .ok_or("a URL needs a password, from LEVERET_CTL_PASSWORD or --password")?;
        Ok(Remote {
            authority: format!("{host}:{port}"),
            prefix: url.path().trim_end_matches('/').to_owned(),
            authorization: format!(
                "Basic {}",
                BASE64_STANDARD.encode(format!("{user}:{password}"))
            ),
            user,
            tls,
        })
    }
}

impl Target {
    pub fn at(
        url: &str,
        login: [&str; 2],
        ca_file: Option<String>,
    ) -> Result<Self, Box<dyn Error>> {
        let [user, password] = login.map(|part| Some(part.into()));
        Options { data_dir: None, url: Some(url.into()), user, password, ca_file }.resolve()
    }

    pub async fn open(&self) -> io::Result<Box<dyn Socket>> {
        match self {
            Self::Local(dir) => {
                let socket = with_ctl_socket(&data_dir(dir), |path| UnixStream::connect(path))?;
                socket.set_nonblocking(true)?;
                Ok(Box::new(tokio::net::UnixStream::from_std(socket)?))
            }
            Self::Remote(Remote { authority, tls, .. }) => {
                let socket = TcpStream::connect(authority).await?;
                socket.set_nodelay(true)?;
                match tls {
                    Some((tls, name)) => Ok(Box::new(tls.connect(name.clone(), socket).await?)),
                    None => Ok(Box::new(socket)),
                }
            }
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(dir) => write!(f, "in {}", data_dir(dir).display()),
            Self::Remote(remote) => write!(f, "at {}", remote.authority),
        }
    }
}

fn or_variable(flag: &Option<String>, variable: &str) -> Option<String> {
    flag.clone().or_else(|| env::var(variable).ok().filter(|value| !value.is_empty()))
}

fn data_dir(named: &Option<PathBuf>) -> PathBuf {
    named.clone().unwrap_or_else(|| {
        let (here, packaged) = (Config::default().data_dir, Path::new(PACKAGED_DATA_DIR));
        if !here.exists() && packaged.exists() { packaged.into() } else { here }
    })
}

fn connector(ca_file: Option<String>) -> Result<TlsConnector, String> {
    let settings = ClientTls { ca_file: ca_file.map(PathBuf::from), ..ClientTls::default() };
    client_config(&settings).map(Into::into).map_err(|error| error.to_string())
}
