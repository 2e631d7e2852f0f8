//! A connection's bytes, plain or under TLS. It blocks if its TCP stream does.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use anyhow::Result;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore};

pub struct Socket {
    /// Only TLS uses the buffer, since it asks for a record at a time.
    tcp: BufReader<TcpStream>,
    tls: Option<Box<ClientConnection>>,
}

/// Which brokers' certificates to believe.
#[derive(Clone, Debug)]
pub struct Trust(Arc<ClientConfig>);

const ENCRYPTED_READ_BYTES: usize = 128 << 10;

impl Trust {
    pub fn of(certificates: impl IntoIterator<Item = CertificateDer<'static>>) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates);
        #[expect(deprecated, reason = "it lacks only post-quantum key exchange")]
        let provider = rustls::crypto::ring::default_provider();
        let builder = ClientConfig::builder_with_provider(provider.into());
        let builder = builder.with_safe_default_protocol_versions().expect("ring has them all");
        Self(builder.with_root_certificates(roots).with_no_client_auth().into())
    }
}

impl Socket {
    pub fn new(mut tcp: TcpStream, host: &str, trust: Option<&Trust>) -> Result<Self> {
        let Some(Trust(config)) = trust else {
            return Ok(Self { tcp: BufReader::with_capacity(0, tcp), tls: None });
        };
        let mut tls =
            ClientConnection::new(config.clone(), ServerName::try_from(host.to_owned())?)?;
        tls.complete_io(&mut tcp)?;
        Ok(Self { tcp: BufReader::with_capacity(ENCRYPTED_READ_BYTES, tcp), tls: Some(tls.into()) })
    }

    pub fn tcp(&self) -> &TcpStream {
        self.tcp.get_ref()
    }

    /// For a socket that does not block: a result shorter than `buffer` means that no more has come.
    pub fn read_available(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut length = self.read(buffer)?;
        while self.tls.is_some()
            && length < buffer.len()
            && let Ok(more @ 1..) = self.read(&mut buffer[length..])
        {
            length += more;
        }
        Ok(length)
    }

    /// Whether bytes that were written still wait for `flush`.
    pub fn has_backlog(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.wants_write())
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else { return self.tcp.get_mut().read(buffer) };
        loop {
            match tls.reader().read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                result => return result,
            }
            tls.read_tls(&mut self.tcp)?;
            tls.process_new_packets().map_err(io::Error::other)?;
        }
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.flush()?;
        match &mut self.tls {
            Some(tls) => tls.writer().write(bytes),
            None => self.tcp.get_mut().write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        while let Some(tls) = self.tls.as_mut().filter(|tls| tls.wants_write()) {
            tls.write_tls(self.tcp.get_mut())?;
        }
        Ok(())
    }
}
