//! The cluster's secret, as TLS.
//!
//! Every node derives the same Ed25519 key from it, and accepts only a peer that signs the TLS 1.3
//! handshake with that key. So the secret is proved both ways and never sent.

use std::num::NonZeroU32;
use std::sync::Arc;

use ring::pbkdf2;
use rustls::client::AlwaysResolvesClientRawPublicKeys;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::CertifiedKey;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, ServerConfig,
    SignatureScheme, version,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::config::ClusterSettings;
use crate::runtime::{StartError, cryptography};

pub struct ClusterKey {
    pub(super) acceptor: TlsAcceptor,
    pub(super) connector: TlsConnector,
}

#[derive(Debug)]
struct SameKey {
    public: Vec<u8>,
    provider: Arc<CryptoProvider>,
}

/// Whoever reaches the port sees the public key, and can try guesses against it at leisure.
const SECRET_LEN_MIN: usize = 16;
const ITERATIONS: NonZeroU32 = NonZeroU32::new(100_000).unwrap();
/// What comes before an Ed25519 seed in PKCS #8 (RFC 8410).
const PKCS8_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

impl ClusterKey {
    /// `None` if the broker is in no cluster.
    pub fn open(settings: &ClusterSettings) -> Result<Option<Self>, StartError> {
        let secret = match (settings.listen, &settings.secret, &settings.secret_file) {
            (Some(_), Some(secret), _) => secret.expose().to_owned(),
            (Some(_), _, Some(path)) => std::fs::read_to_string(path).map_err(|error| {
                let (setting, reason) = ("cluster.secret_file", error.to_string());
                StartError::Tls { setting, path: path.clone(), reason }
            })?,
            _ => return Ok(None),
        };
        let secret = secret.trim_start_matches('\u{feff}').trim();
        if secret.len() < SECRET_LEN_MIN {
            return Err(StartError::WeakSecret(SECRET_LEN_MIN));
        }
        Ok(Some(Self::derive(secret).expect("ring has Ed25519 and TLS 1.3")))
    }

    fn derive(secret: &str) -> Result<Self, Error> {
        let (mut seed, provider) = ([0; 32], cryptography());
        let (algorithm, salt) = (pbkdf2::PBKDF2_HMAC_SHA256, b"leveret cluster");
        pbkdf2::derive(algorithm, ITERATIONS, salt, secret.as_bytes(), &mut seed);
        let private = PrivatePkcs8KeyDer::from([PKCS8_PREFIX, &seed].concat());
        let private = provider.key_provider.load_private_key(private.into())?;
        let public = private.public_key().ok_or(Error::NoCertificatesPresented)?.to_vec();
        let key = Arc::new(CertifiedKey::new(vec![public.clone().into()], private));
        let verifier = Arc::new(SameKey { public, provider: provider.clone() });
        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&version::TLS13])?
            .with_client_cert_verifier(verifier.clone())
            .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(key.clone())));
        server.send_tls13_tickets = 0;
        let client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&version::TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(verifier)
            .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(key)));
        Ok(Self { acceptor: Arc::new(server).into(), connector: Arc::new(client).into() })
    }
}

impl SameKey {
    fn check(&self, key: &CertificateDer<'_>) -> Result<(), Error> {
        (**key == *self.public).then_some(()).ok_or(CertificateError::UnknownIssuer.into())
    }
}

/// What the verifiers of the two sides have alike.
macro_rules! verifies_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(Error::General("TLS 1.2 is not offered".into()))
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            _: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            let algorithms = &self.provider.signature_verification_algorithms;
            verify_tls13_signature_with_raw_key(
                message,
                &self.public[..].into(),
                signature,
                algorithms,
            )
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for SameKey {
    fn verify_server_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check(key).map(|()| ServerCertVerified::assertion())
    }

    verifies_signatures!();
}

impl ClientCertVerifier for SameKey {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check(key).map(|()| ClientCertVerified::assertion())
    }

    verifies_signatures!();
}
