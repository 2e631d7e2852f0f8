//! TLS on both ports, client certificates, and reloading. A tunnel carries the usual test clients.

use std::net::SocketAddr;
use std::sync::Arc;
use std::{fs, io};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair,
};
use rustix::process::Signal;
use rustls::pki_types::{PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tempfile::TempDir;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio_rustls::TlsConnector;

use crate::amqp10::kit::{Client10, open};
use crate::support::*;

const PORTS: [&str; 2] = ["amqp.tls_listen=127.0.0.1:0", "http.tls_listen=127.0.0.1:0"];
const EXTERNAL: fn() -> Login<'static> =
    || Login { mechanism: "EXTERNAL", response: b"", ..Login::default() };

#[test]
fn messages_of_every_size_cross_tls_whole_and_in_order() {
    let site = Site::new();
    site.on_leveret(&[], |broker| {
        let secure = site.tunnel(broker, &site.authority, None);
        let sizes = [0, 9, 16 * KIB, 16 * KIB + 1, 300 * KIB, 4 * MIB].repeat(3);
        let bodies: Vec<_> = (0..)
            .zip(sizes)
            .map(|(number, size)| "0123456789"[number % 10..][..1].repeat(size))
            .collect();

        secure.fill("parcels", &bodies);

        let mut consumer = secure.connect();
        consumer.call(basic::Consume {
            queue: "parcels".into(),
            no_ack: true,
            ..Default::default()
        });
        assert!(consumer.deliveries(bodies.len()) == bodies);
        secure.api().await_has("connections", json!([{"ssl": true, "ssl_protocol": "tlsv1.3"}]));
    });
}

#[test]
fn a_certificate_logs_in_as_the_user_that_it_names() {
    let site = Site::new();
    for (login_from, user) in
        [("distinguished_name", "CN=till\\, front,O=Shop"), ("common_name", "till, front")]
    {
        site.on_leveret(&[&site.client_ca(), &format!("tls.login_from={login_from}")], |broker| {
            let till = site.tunnel(broker, &site.authority, Some(&site.authority));
            assert_eq!(till.log_in(EXTERNAL()).err(), Some(Closed::Connection(403)));

            broker
                .api()
                .set(&format!("users/{}", encoded(user)), json!({"password_hash": "", "tags": ""}));
            let everything = json!({"configure": ".*", "write": ".*", "read": ".*"});
            broker.api().set(&format!("permissions/VHOST/{}", encoded(user)), everything);

            let _open = till.log_in(EXTERNAL()).unwrap();
            broker
                .api()
                .await_has("connections", json!([{"user": user, "auth_mechanism": "EXTERNAL"}]));
            assert_eq!(broker.log_in(EXTERNAL()).err(), Some(Closed::Connection(403)));
        });
    }
}

#[test]
fn amqp10_runs_over_tls_and_takes_a_certificate_as_its_login() {
    let site = Site::new();
    site.on_leveret(&[&site.client_ca(), "tls.login_from=common_name"], |broker| {
        let till = site.tunnel(broker, &site.authority, Some(&site.authority));
        broker.admit("till, front", "", [".*"; 3]);
        broker.fill("jobs", ["sealed"]);
        assert!(Client10::log_in(broker, "EXTERNAL", "").is_none());

        let mut client = Client10::log_in(&till, "EXTERNAL", "").unwrap().opened(open(broker));

        let consumer = client.consume("/queues/jobs", 1);
        assert_eq!(client.texts(consumer, 1), ["sealed"]);
        let shown = json!([{"user": "till, front", "ssl": true, "protocol": "AMQP 1-0"}]);
        broker.api().await_has("connections", shown);
    });
}

#[test]
fn a_client_needs_a_certificate_of_the_authority_unless_that_is_optional() {
    let (site, stranger) = (Site::new(), authority());
    for (need, admits_bare) in [("required", false), ("optional", true)] {
        site.on_leveret(
            &[&site.client_ca(), &format!("tls.client_certificate={need}")],
            |broker| {
                assert!(is_greeted(&site.tunnel(broker, &site.authority, Some(&site.authority))));
                assert!(!is_greeted(&site.tunnel(broker, &site.authority, Some(&stranger))));
                assert_eq!(is_greeted(&site.tunnel(broker, &site.authority, None)), admits_bare);
            },
        );
    }
}

#[test]
fn a_link_checks_the_servers_certificate_and_can_log_in_with_its_own() {
    let (site, stranger) = (Site::new(), Site::new());
    site.on_leveret(&[&site.client_ca(), "tls.login_from=common_name"], |far| {
        let (near, address) = (Broker::start(2, &[]), far.process.announced("amqps"));
        far.admit("broker", "", [".*"; 3]);
        far.fill("jobs", ["sealed".repeat(50_000)]);
        let [certificate, key] = ["certificate.pem", "key.pem"].map(|file| site.path(file));
        let pull = |trusting: &Site, name: &str| {
            let login = format!("certfile={certificate}&keyfile={key}&auth_mechanism=external");
            let trust =
                format!("cacertfile={}&server_name_indication={name}", trusting.path("ca.pem"));
            let uri = format!("amqps://{address}?{login}&{trust}");
            near.shovel([&uri, "amqp://"], json!({"src-queue": "jobs", "dest-queue": "done"}));
        };

        for (trusting, name) in [(&stranger, "localhost"), (&site, "elsewhere")] {
            pull(trusting, name);
            let status = near.await_shovel(json!({"state": "terminated", "forwarded": 0}));
            assert!(status["reason"].as_str().unwrap().contains("certificate"), "{status}");
        }
        pull(&site, "localhost");

        near.await_shovel(json!({"state": "running", "forwarded": 1}));
        assert!(near.connect().drain("done") == ["sealed".repeat(50_000)]);
    });
}

#[test]
fn sighup_takes_a_new_certificate_and_survives_a_bad_one() {
    let (site, successor) = (Site::new(), authority());
    site.on_leveret(&[], |broker| {
        let (old, new) =
            (site.tunnel(broker, &site.authority, None), site.tunnel(broker, &successor, None));
        let mut open = old.connect();

        fs::write(site.path("key.pem"), "half a key").unwrap();
        broker.process.signal(Signal::HUP);
        eventually("the reload fails", || broker.process.stderr().contains("keeping the earlier"));
        assert!(is_greeted(&old) && !is_greeted(&new));

        site.certify(&successor);
        broker.process.signal(Signal::HUP);
        eventually("the reload succeeds", || {
            broker.process.stderr().contains("certificates reloaded")
        });
        assert!(is_greeted(&new) && !is_greeted(&old));
        new.api().get("overview").is(200);
        open.round_trip();
        site.certify(&site.authority);
    });
}

#[test]
fn plain_text_on_the_tls_port_harms_nobody() {
    let site = Site::new();
    site.on_leveret(&[], |broker| {
        let mut secure = site.tunnel(broker, &site.authority, None).connect();
        let amqp = broker.process.announced("amqps").parse().unwrap();

        assert!(!is_greeted(&Endpoint { amqp, ..Endpoint::clone(broker) }));

        secure.round_trip();
    });
}

#[test]
fn unusable_tls_settings_are_refused_by_name() {
    let (site, other) = (Site::new(), Site::new());
    let [certificate, foreign_key] = [site.path("certificate.pem"), other.path("key.pem")];
    for (setting, mention) in [
        (format!("tls.key={foreign_key}"), "tls.key"),
        (format!("tls.key={certificate}"), "no unencrypted key"),
        (format!("tls.certificate={foreign_key}"), "no certificate"),
        (format!("tls.client_ca={certificate}.missing"), "tls.client_ca"),
        ("tls.login_from=common_name".into(), "needs tls.client_ca"),
    ] {
        let settings = site.settings(&[&setting]).into_iter().map(|it| format!("--set={it}"));
        assert_refused(leveret().arg("check-config").args(settings), &[mention]);
    }
    assert_refused(leveret().args(["check-config", "--set", PORTS[0]]), &["tls.certificate"]);
}

type Authority = CertifiedIssuer<'static, KeyPair>;

/// An authority, and the files of a broker that it has certified.
struct Site {
    authority: Authority,
    files: TempDir,
    runtime: Runtime,
}

impl Site {
    fn new() -> Self {
        let site = Self {
            authority: authority(),
            files: TempDir::new().unwrap(),
            runtime: Runtime::new().unwrap(),
        };
        fs::write(site.path("ca.pem"), site.authority.pem()).unwrap();
        site.certify(&site.authority);
        site
    }

    fn certify(&self, by: &Authority) {
        let (certificate, key) = issue(by, "broker");
        // As a file saved on Windows has it.
        fs::write(self.path("certificate.pem"), certificate.pem().replace('\n', "\r\n")).unwrap();
        fs::write(self.path("key.pem"), key.serialize_pem()).unwrap();
    }

    fn path(&self, file: &str) -> String {
        self.files.path().join(file).display().to_string()
    }

    fn client_ca(&self) -> String {
        format!("tls.client_ca={}", self.path("ca.pem"))
    }

    fn settings(&self, more: &[&str]) -> Vec<String> {
        let files = ["certificate", "key"]
            .map(|file| format!("tls.{file}={}", self.path(&format!("{file}.pem"))));
        files.into_iter().chain(PORTS.iter().chain(more).map(ToString::to_string)).collect()
    }

    fn on_leveret(&self, more: &[&str], story: impl Fn(&mut Broker)) {
        on_leveret_with(&self.settings(more).iter().map(String::as_str).collect::<Vec<_>>(), story);
    }

    /// Plain ports that lead to the broker's TLS ports.
    fn tunnel(
        &self,
        broker: &mut Broker,
        trusting: &Authority,
        certified_by: Option<&Authority>,
    ) -> Endpoint {
        let mut roots = RootCertStore::empty();
        roots.add(trusting.der().clone()).unwrap();
        let config = ClientConfig::builder_with_provider(leveret::runtime::cryptography());
        let config =
            config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
        let connector =
            TlsConnector::from(Arc::new(match certified_by.map(|by| issue(by, "till, front")) {
                Some((certificate, key)) => {
                    let key = PrivateKeyDer::Pkcs8(key.serialize_der().into());
                    config.with_client_auth_cert(vec![certificate.into()], key).unwrap()
                }
                None => config.with_no_client_auth(),
            }));
        let [amqp, http] = ["amqps", "https"].map(|port| {
            let (far, connector) =
                (broker.process.announced(port).parse().unwrap(), connector.clone());
            let listener = self.runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
            let near = listener.local_addr().unwrap();
            self.runtime.spawn(async move {
                while let Ok((client, _)) = listener.accept().await {
                    tokio::spawn(relay(client, far, connector.clone()));
                }
            });
            near
        });
        Endpoint { amqp, http, ..Endpoint::clone(broker) }
    }
}

async fn relay(
    mut client: TcpStream,
    far: SocketAddr,
    connector: TlsConnector,
) -> io::Result<(u64, u64)> {
    let name = ServerName::try_from("localhost").unwrap();
    let mut broker = connector.connect(name, TcpStream::connect(far).await?).await?;
    tokio::io::copy_bidirectional(&mut client, &mut broker).await
}

fn is_greeted(endpoint: &Endpoint) -> bool {
    use std::io::{Read, Write};
    let (mut socket, mut first) = (std::net::TcpStream::connect(endpoint.amqp).unwrap(), [0]);
    let greeting =
        socket.write_all(wire::PROTOCOL_HEADER).and_then(|()| socket.read_exact(&mut first));
    greeting.is_ok() && first == [wire::METHOD]
}

fn authority() -> Authority {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap()
}

fn issue(by: &Authority, common_name: &str) -> (rcgen::Certificate, KeyPair) {
    let (mut params, key) =
        (CertificateParams::new(["localhost".into()]).unwrap(), KeyPair::generate().unwrap());
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "Shop");
    params.distinguished_name.push(DnType::CommonName, common_name);
    (params.signed_by(&key, by).unwrap(), key)
}
