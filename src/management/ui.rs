//! The web UI's files, which are compiled into the binary.

use axum::http::Uri;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use axum::response::IntoResponse;

use super::failure::{OrMissing, Reply};

#[derive(rust_embed::Embed)]
#[folder = "src/management/ui"]
struct Files;

/// Only its own scripts run, whatever a name or a message holds, and no other page may frame it.
const POLICY: &str = "default-src 'self'; img-src 'self' data:; base-uri 'none'; \
                      form-action 'none'; frame-ancestors 'none'";

pub async fn file(uri: Uri) -> Reply {
    let path = Some(uri.path().trim_start_matches('/')).filter(|path| !path.is_empty());
    let file = Files::get(path.unwrap_or("index.html")).or_missing()?;
    let headers = [
        (CONTENT_TYPE, file.metadata.mimetype()),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-cache"),
    ];
    Ok((headers, file.data.clone()).into_response())
}
