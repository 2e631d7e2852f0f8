//! The broker's certificates, and what a client's certificate says.

use std::error::Error;
use std::fmt::Display;
use std::path::Path;
use std::sync::{Arc, RwLock};

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, CommonState, RootCertStore, ServerConfig};
use x509_parser::objects::{oid_registry, oid2abbrev};
use x509_parser::parse_x509_certificate;
use x509_parser::x509::{AttributeTypeAndValue, X509Name};

use super::StartError;
use crate::config::{LoginFrom, TlsSettings};
use crate::front::{Certificate, Security};
use crate::links::ClientTls;

#[derive(Debug)]
pub struct Tls {
    settings: TlsSettings,
    current: RwLock<Loaded>,
}

#[derive(Clone, Debug)]
pub struct Loaded {
    pub amqp: Arc<ServerConfig>,
    /// It asks for no client certificate, since the API's users have passwords.
    pub http: Arc<ServerConfig>,
    /// When the broker's certificate runs out, in seconds since 1970.
    pub expires: i64,
}

impl Tls {
    /// `None` if no certificate is set.
    pub fn open(settings: &TlsSettings) -> Result<Option<Arc<Self>>, StartError> {
        let open =
            |loaded| Arc::new(Self { settings: settings.clone(), current: RwLock::new(loaded) });
        Ok(load(settings)?.map(open))
    }

    pub fn current(&self) -> Loaded {
        self.current.read().expect("a panic aborts").clone()
    }

    /// New connections get what the files hold now. If that is unusable, they get what they did.
    pub(super) fn reload(&self) {
        match load(&self.settings) {
            Ok(None) => {}
            Ok(Some(loaded)) => {
                *self.current.write().expect("a panic aborts") = loaded;
                tracing::info!("certificates reloaded");
            }
            Err(error) => tracing::error!(%error, "keeping the earlier certificates"),
        }
    }
}

pub fn cryptography() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "it lacks only post-quantum key exchange")]
    rustls::crypto::ring::default_provider().into()
}

/// For connecting to a server, whose certificate is always checked.
pub fn client_config(
    settings: &ClientTls,
) -> Result<Arc<ClientConfig>, Box<dyn Error + Send + Sync>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match &settings.ca_file {
        Some(file) => certificates("the CA file", file)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    if roots.is_empty() {
        return Err("there is no certificate to trust".into());
    }
    let builder = ClientConfig::builder_with_provider(cryptography())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots);
    Ok(Arc::new(match (&settings.certificate_file, &settings.key_file) {
        (Some(chain), Some(key)) => builder.with_client_auth_cert(
            certificates("certfile", chain)?,
            private_key("keyfile", key)?,
        )?,
        _ => builder.with_no_client_auth(),
    }))
}

/// For a session whose handshake is over.
pub(super) fn describe(session: &CommonState, login_from: LoginFrom) -> Security {
    let own = session.peer_certificates().and_then(<[_]>::first);
    let certificate = own.and_then(|der| parse_x509_certificate(der).ok()).map(|(_, parsed)| {
        let subject = distinguished(parsed.subject());
        let user = match login_from {
            LoginFrom::DistinguishedName => Some(subject.as_str()),
            LoginFrom::CommonName => {
                let names: Vec<_> = parsed.subject().iter_common_name().collect();
                if let [only] = names[..] { only.as_str().ok() } else { None }
            }
        };
        Certificate { user: user.map(Into::into), issuer: distinguished(parsed.issuer()), subject }
    });
    let protocol = match session.protocol_version() {
        Some(rustls::ProtocolVersion::TLSv1_2) => "tlsv1.2",
        _ => "tlsv1.3",
    };
    let cipher = session.negotiated_cipher_suite().and_then(|suite| suite.suite().as_str());
    Security { protocol, cipher: cipher.unwrap_or_default(), certificate }
}

fn load(settings: &TlsSettings) -> Result<Option<Loaded>, StartError> {
    let (Some(chain_file), Some(key_file)) = (&settings.certificate, &settings.key) else {
        return Ok(None);
    };
    let chain = certificates("tls.certificate", chain_file)?;
    let (_, own) =
        parse_x509_certificate(&chain[0]).map_err(unusable("tls.certificate", chain_file))?;
    let (key, provider) = (private_key("tls.key", key_file)?, cryptography());
    let serve = |clients| {
        let builder = ServerConfig::builder_with_provider(provider.clone());
        let builder = builder.with_safe_default_protocol_versions().expect("ring has them all");
        let builder = builder.with_client_cert_verifier(clients);
        let config = builder.with_single_cert(chain.clone(), key.clone_key());
        config.map(Arc::new).map_err(unusable("tls.key", key_file))
    };
    let http = serve(WebPkiClientVerifier::no_client_auth())?;
    let mut amqp = http.clone();
    if let Some(file) = &settings.client_ca {
        let mut roots = RootCertStore::empty();
        for root in certificates("tls.client_ca", file)? {
            roots.add(root).map_err(unusable("tls.client_ca", file))?;
        }
        let mut clients =
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        if settings.client_certificate_is_optional {
            clients = clients.allow_unauthenticated();
        }
        amqp = serve(clients.build().map_err(unusable("tls.client_ca", file))?)?;
    }
    Ok(Some(Loaded { amqp, http, expires: own.validity().not_after.timestamp() }))
}

fn private_key(setting: &'static str, file: &Path) -> Result<PrivateKeyDer<'static>, StartError> {
    // The parser's own errors may quote the file.
    let key = std::fs::read(file).map_err(unusable(setting, file))?;
    let key = PrivateKeyDer::from_pem_slice(&key).map_err(|_| "it holds no unencrypted key in PEM");
    key.map_err(unusable(setting, file))
}

/// Returns at least one.
fn certificates(
    setting: &'static str,
    file: &Path,
) -> Result<Vec<CertificateDer<'static>>, StartError> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_file_iter(file).and_then(Iterator::collect);
    match found.map_err(unusable(setting, file))? {
        none if none.is_empty() => Err(unusable(setting, file)("it holds no certificate in PEM")),
        some => Ok(some),
    }
}

fn unusable<E: Display>(setting: &'static str, path: &Path) -> impl Fn(E) -> StartError {
    move |reason| StartError::Tls { setting, path: path.into(), reason: reason.to_string() }
}

/// As RFC 4514 and RabbitMQ write it: last part first, such as `CN=till,O=Shop`.
fn distinguished(name: &X509Name<'_>) -> String {
    let part = |part: &AttributeTypeAndValue<'_>| {
        let kind = oid2abbrev(part.attr_type(), oid_registry());
        let mut text =
            kind.map_or_else(|_| part.attr_type().to_id_string(), str::to_uppercase) + "=";
        for letter in String::from_utf8_lossy(part.as_slice()).chars() {
            text.extend(",+\"\\<>;".contains(letter).then_some('\\').into_iter().chain([letter]));
        }
        text
    };
    let mut parts: Vec<_> =
        name.iter().map(|set| set.iter().map(part).collect::<Vec<_>>().join("+")).collect();
    parts.reverse();
    parts.join(",")
}
