//! Every path, with the tag that it needs.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, Query, Request, State};
use axum::http::header::{CACHE_CONTROL, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{self, MethodFilter};
use axum::{Extension, Router};

use super::call::{Call, FIELDS_LEN_MAX};
use super::failure::{Failure, Reply};
use super::guard::{self, Source, Tag};
use super::{
    Api, bindings, browse, clients, cluster, definitions, exchanges, health, links, messages,
    metrics, overview, parameters, permissions, policies, queues, ui, users, vhosts,
};

const ADMINISTRATORS_BODY_MAX: usize = 128 << 20;
const BODY_TIME: Duration = Duration::from_secs(120);

macro_rules! routes {
    ($($tag:ident: $($path:literal)|+ => $($method:ident $handler:path),+;)*) => {{
        let mut router = Router::new();
        $(for path in [$($path),+] {
            $(router = router.route(path, on(MethodFilter::$method, Tag::$tag, $handler));)+
        })*
        router
    }};
}

pub fn all() -> Router<Arc<Api>> {
    let api = routes! {
        Management: "/overview" => GET overview::overview;
        Management: "/version" => GET overview::version;
        Management: "/whoami" => GET users::whoami;
        Management: "/cluster-name" => GET overview::cluster_name;
        Administrator: "/cluster-name" => PUT parameters::set_cluster_name;
        Monitoring: "/nodes" => GET overview::nodes;
        Monitoring: "/nodes/{node}" => GET overview::node;
        Monitoring: "/nodes/{node}/memory" => GET overview::memory;
        Administrator: "/rebalance/queues" => POST cluster::rebalance;
        Monitoring: "/cluster" => GET cluster::show;
        Administrator: "/cluster/join" => POST cluster::join;
        Administrator: "/cluster/members/{node}" => DELETE cluster::forget;
        Administrator: "/cluster/members/{node}/drain" => PUT cluster::drain::<true>, DELETE cluster::drain::<false>;
        Administrator: "/queues/quorum/{vhost}/{name}/replicas/add" => POST cluster::add_replica;
        Administrator: "/queues/quorum/{vhost}/{name}/replicas/delete" => DELETE cluster::remove_replica;
        Administrator: "/queues/quorum/{vhost}/{name}/replicas/force" => POST cluster::force_replica;
        Management: "/feature-flags" => GET overview::feature_flags;
        Administrator: "/feature-flags/{name}/enable" => PUT overview::enable_feature_flag;
        Management: "/deprecated-features" | "/deprecated-features/used" | "/extensions" => GET overview::none;
        Management: "/aliveness-test/{vhost}" => GET health::alive;
        Management: "/health/checks/{check}" => GET health::check;
        Management: "/health/checks/port-listener/{port}" => GET health::port_listener;
        Management: "/health/checks/protocol-listener/{protocols}" => GET health::protocol_listener;
        Management: "/health/checks/certificate-expiration/{within}/{unit}" => GET health::certificate;
        Administrator: "/definitions" | "/definitions/{vhost}" => GET definitions::export, POST definitions::import;

        Management: "/vhosts" => GET vhosts::list;
        Monitoring: "/vhosts/{vhost}" => GET vhosts::show;
        Administrator: "/vhosts/{vhost}" => PUT vhosts::put, DELETE vhosts::delete;
        Administrator: "/vhosts/{vhost}/deletion/protection" => POST vhosts::protect, DELETE vhosts::unprotect;
        Management: "/vhost-limits" | "/vhost-limits/{vhost}" => GET vhosts::limits;
        Administrator: "/vhost-limits/{vhost}/{limit}" => PUT vhosts::put_limit, DELETE vhosts::delete_limit;
        Administrator: "/users" => GET users::list;
        Administrator: "/users/without-permissions" => GET users::without_permissions;
        Administrator: "/users/bulk-delete" => POST users::delete_many;
        Administrator: "/users/{user}" => GET users::show, PUT users::put, DELETE users::delete;
        Administrator: "/user-limits" | "/user-limits/{user}" => GET users::limits;
        Administrator: "/user-limits/{user}/{limit}" => PUT users::put_limit, DELETE users::delete_limit;
        Administrator: "/permissions" | "/users/{user}/permissions" | "/vhosts/{vhost}/permissions" => GET permissions::list;
        Administrator: "/permissions/{vhost}/{user}" => GET permissions::show, PUT permissions::put, DELETE permissions::delete;
        Administrator: "/topic-permissions" | "/users/{user}/topic-permissions" | "/vhosts/{vhost}/topic-permissions" => GET permissions::list_topics;
        Administrator: "/topic-permissions/{vhost}/{user}" => GET permissions::show_topics, PUT permissions::put_topic, DELETE permissions::delete_topics;
        Administrator: "/topic-permissions/{vhost}/{user}/{exchange}" => DELETE permissions::delete_topics;

        Management: "/policies" | "/policies/{vhost}" => GET policies::list::<false>;
        Management: "/policies/{vhost}/{name}" => GET policies::show::<false>;
        Policymaker: "/policies/{vhost}/{name}" => PUT policies::put::<false>, DELETE policies::delete::<false>;
        Management: "/operator-policies" | "/operator-policies/{vhost}" => GET policies::list::<true>;
        Management: "/operator-policies/{vhost}/{name}" => GET policies::show::<true>;
        Administrator: "/operator-policies/{vhost}/{name}" => PUT policies::put::<true>, DELETE policies::delete::<true>;
        Policymaker: "/parameters" | "/parameters/{component}" | "/parameters/{component}/{vhost}" => GET parameters::list;
        Policymaker: "/parameters/{component}/{vhost}/{name}" => GET parameters::show;
        Administrator: "/parameters/{component}/{vhost}/{name}" => PUT parameters::put, DELETE parameters::delete;
        Policymaker: "/global-parameters" => GET parameters::list_globals;
        Policymaker: "/global-parameters/{name}" => GET parameters::show_global, PUT parameters::put_global, DELETE parameters::delete_global;
        Monitoring: "/shovels" | "/shovels/{vhost}" => GET links::shovels;
        Monitoring: "/shovels/vhost/{vhost}/{name}" => GET links::shovel;
        Administrator: "/shovels/vhost/{vhost}/{name}" => DELETE links::delete_shovel;
        Policymaker: "/shovels/vhost/{vhost}/{name}/restart" => DELETE links::restart;
        Monitoring: "/federation-links" | "/federation-links/{vhost}" => GET links::federation::<false>;
        Monitoring: "/federation-links/state/down" | "/federation-links/{vhost}/state/down" => GET links::federation::<true>;
        Policymaker: "/federation-links/vhost/{vhost}/{id}/{node}/restart" => DELETE links::restart;

        Management: "/connections" | "/vhosts/{vhost}/connections" | "/connections/username/{user}" => GET clients::connections;
        Management: "/connections/{connection}" => GET clients::connection, DELETE clients::close;
        Management: "/connections/username/{user}" => DELETE clients::close;
        Management: "/channels" | "/vhosts/{vhost}/channels" | "/connections/{connection}/channels" => GET clients::channels;
        Management: "/channels/{channel}" => GET clients::channel;
        Management: "/consumers" | "/consumers/{vhost}" => GET clients::consumers;

        Management: "/exchanges" | "/exchanges/{vhost}" => GET exchanges::list;
        Management: "/exchanges/{vhost}/{name}" => GET exchanges::show, PUT exchanges::put, DELETE exchanges::delete;
        Management: "/exchanges/{vhost}/{name}/publish" => POST messages::publish;
        Management: "/exchanges/{vhost}/{name}/delayed" => GET browse::list_delayed;
        Management: "/exchanges/{vhost}/{name}/delayed/cancel" => POST browse::cancel_delayed;
        Management: "/queues" | "/queues/detailed" | "/queues/{vhost}" => GET queues::list;
        Management: "/queues/{vhost}/{name}" => GET queues::show, PUT queues::put, DELETE queues::delete;
        Management: "/queues/{vhost}/{name}/contents" => DELETE queues::purge;
        Management: "/queues/{vhost}/{name}/pause" => PUT queues::pause::<true>;
        Management: "/queues/{vhost}/{name}/resume" => PUT queues::pause::<false>;
        Management: "/queues/{vhost}/{name}/arguments" => PUT queues::change_arguments;
        Management: "/queues/{vhost}/{name}/get" => POST messages::get;
        Management: "/queues/{vhost}/{name}/messages" => GET browse::list;
        Management: "/queues/{vhost}/{name}/messages/delete" => POST browse::delete;
        Management: "/queues/{vhost}/{name}/messages/move" => POST browse::transfer;
        Management: "/queues/{vhost}/{name}/messages/redrive" => POST browse::redrive;
        Management: "/bindings" | "/bindings/{vhost}" => GET bindings::list;
        Management: "/queues/{vhost}/{name}/bindings" => GET bindings::of_queue;
        Management: "/exchanges/{vhost}/{name}/bindings/source" => GET bindings::from_exchange;
        Management: "/exchanges/{vhost}/{name}/bindings/destination" => GET bindings::to_exchange;
        Management: "/bindings/{vhost}/e/{source}/{kind}/{destination}" => GET bindings::between, POST bindings::create;
        Management: "/bindings/{vhost}/e/{source}/{kind}/{destination}/{key}" => GET bindings::show, DELETE bindings::delete;
    };
    Router::new()
        .nest("/api", api.fallback(async || Failure::missing()))
        .route("/metrics", routing::get(metrics::page))
        .route("/metrics/per-object", on(MethodFilter::GET, Tag::Monitoring, metrics::per_object))
        .fallback(routing::get(ui::file))
}

type Parts = HashMap<String, String>;

fn on<F>(
    method: MethodFilter,
    needs: Tag,
    handler: fn(Call) -> F,
) -> routing::MethodRouter<Arc<Api>>
where
    F: Future<Output = Reply> + Send + 'static,
{
    let handler = Arc::new(move |call| tokio::spawn(handler(call)));
    with_guard(method, needs, handler)
}

/// A handler runs as a task, so that a caller who hangs up cannot stop it half way.
type Handler = Arc<dyn Fn(Call) -> tokio::task::JoinHandle<Reply> + Send + Sync>;

fn with_guard(
    method: MethodFilter,
    needs: Tag,
    handler: Handler,
) -> routing::MethodRouter<Arc<Api>> {
    let respond = async move |State(api): State<Arc<Api>>,
                              Extension(source): Extension<Source>,
                              path: Result<Path<Parts>, PathRejection>,
                              Query(query): Query<Parts>,
                              request: Request| {
        let (head, body) = request.into_parts();
        // The web UI has a login form, and says so to be spared the browser's.
        let wants_challenge = !head.headers.contains_key("x-requested-with");
        let reply = async {
            let caller = guard::admit(&api, source, &head.headers, needs).await?;
            let Path(path) = path.map_err(Failure::bad)?;
            let mut body_max = FIELDS_LEN_MAX + 2 * api.shards.config().limits.message_size;
            if caller.is(Tag::Administrator) {
                body_max = body_max.max(ADMINISTRATORS_BODY_MAX);
            }
            let body = tokio::time::timeout(BODY_TIME, axum::body::to_bytes(body, body_max)).await;
            let body =
                body.map_err(Failure::bad)?.map_err(|error| Failure::bad(error).at("the body"))?;
            let call = Call { api, caller, path, query, headers: head.headers, body };
            handler(call).await.expect("a panic aborts")
        };
        finish(reply.await.into_response(), wants_challenge)
    };
    routing::on(method, respond)
}

fn finish(mut response: Response, wants_challenge: bool) -> Response {
    if wants_challenge && response.status() == StatusCode::UNAUTHORIZED {
        let challenge = HeaderValue::from_static("Basic realm=\"Leveret Management\"");
        response.headers_mut().insert(WWW_AUTHENTICATE, challenge);
    }
    ([(CACHE_CONTROL, "no-store"), (X_CONTENT_TYPE_OPTIONS, "nosniff")], response).into_response()
}
