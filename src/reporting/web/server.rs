//! The HTTP server of `mrstream ui`.
//!
//! Other users can connect to a loopback port, and other sites can reach it through the browser, so every
//! request must carry the token and a loopback `Host` header. The token is never stored in a cookie, because a
//! browser sends a cookie to every port of the host.

use std::net::Ipv4Addr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, Query, Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse, Json, Response};
use axum::routing::get;
use serde::Deserialize;
use serde_json::Value;
use subtle::ConstantTimeEq;

use super::page_data;
use crate::model::error::{Error, Result};
use crate::reporting::history::{HistoryStore, JobDetail};

/// Concatenated in this order into one script.
const SCRIPTS: [&str; 6] = [
    include_str!("assets/api.js"),
    include_str!("assets/dom.js"),
    include_str!("assets/charts.js"),
    include_str!("assets/job.js"),
    include_str!("assets/job_list.js"),
    include_str!("assets/app.js"),
];

const LOOPBACK_HOSTS: [&str; 3] = ["127.0.0.1", "localhost", "[::1]"];

struct ServerState {
    store: HistoryStore,
    token: String,
    /// The Content Security Policy nonce. The browser applies only the script and the style sheet that carry it.
    nonce: String,
}

#[derive(Deserialize)]
struct QueryParameters {
    token: Option<String>,
    step: Option<usize>,
}

/// Returns 128 random bits as 32 hexadecimal digits.
fn generate_token() -> Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| Error::Fatal(format!("cannot generate a random token: {error}")))?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}

/// Serves the UI until the process is terminated. A `port` of 0 selects a free port. `on_listening` receives
/// the URL, including the token.
pub fn run_server(store: HistoryStore, port: u16, on_listening: impl FnOnce(&str)) -> Result<()> {
    let state = Arc::new(ServerState { store, token: generate_token()?, nonce: generate_token()? });
    let router = Router::new()
        .route("/", get(serve_page))
        .route("/api/jobs", get(serve_job_list))
        .route("/api/jobs/{id}", get(serve_job))
        .route("/api/jobs/{id}/logs/{attempt}", get(serve_attempt_log))
        .layer(middleware::from_fn_with_state(state.clone(), authorize_request))
        .with_state(state.clone());
    let server = async {
        let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
        on_listening(&format!("http://{}/?token={}", listener.local_addr()?, state.token));
        axum::serve(listener, router).await
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime
        .and_then(|runtime| runtime.block_on(server))
        .map_err(|error| Error::from_io(format_args!("serve on port {port}"), error))
}

/// Rejects a request without the token or a loopback `Host`, and adds the security headers to every response.
async fn authorize_request(State(state): State<Arc<ServerState>>, request: Request, next: Next) -> Response {
    let mut response = if has_loopback_host(&request) && has_token(&request, &state.token) {
        next.run(request).await
    } else {
        (StatusCode::FORBIDDEN, "Open the complete URL that `mrstream ui` printed, including its token.\n")
            .into_response()
    };
    add_security_headers(response.headers_mut(), &state.nonce);
    response
}

/// Accepts any port in the `Host` header, because a tunnel may listen on a different one.
fn has_loopback_host(request: &Request) -> bool {
    let authority = request.headers().get(header::HOST).and_then(|host| host.to_str().ok()?.parse::<Authority>().ok());
    authority.is_some_and(|authority| !authority.as_str().contains('@') && LOOPBACK_HOSTS.contains(&authority.host()))
}

fn has_token(request: &Request, expected_token: &str) -> bool {
    let Ok(Query(query)) = Query::<QueryParameters>::try_from_uri(request.uri()) else { return false };
    query.token.is_some_and(|token| token.as_bytes().ct_eq(expected_token.as_bytes()).into())
}

fn add_security_headers(headers: &mut HeaderMap, nonce: &str) {
    headers.insert(header::REFERRER_POLICY, HeaderValue::from_static("no-referrer"));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; connect-src 'self'; \
         img-src data:; base-uri 'none'; frame-ancestors 'none'"
    );
    if let Ok(policy) = HeaderValue::try_from(policy) {
        headers.insert(header::CONTENT_SECURITY_POLICY, policy);
    }
}

async fn serve_page(State(state): State<Arc<ServerState>>) -> Html<String> {
    Html(format!(
        include_str!("assets/page.html"),
        nonce = state.nonce,
        style = include_str!("assets/style.css"),
        script = SCRIPTS.concat()
    ))
}

/// Runs `build_body` on a blocking thread. An error becomes a 404 response with its message.
async fn respond_with_json(build_body: impl FnOnce() -> Result<Value> + Send + 'static) -> Response {
    match tokio::task::spawn_blocking(build_body).await {
        Ok(Ok(body)) => Json(body).into_response(),
        Ok(Err(error)) => (StatusCode::NOT_FOUND, error.to_string()).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}

async fn serve_job_list(State(state): State<Arc<ServerState>>) -> Response {
    respond_with_json(move || Ok(page_data::build_job_list(&state.store))).await
}

async fn serve_job(
    State(state): State<Arc<ServerState>>,
    Path(id): Path<String>,
    Query(query): Query<QueryParameters>,
) -> Response {
    respond_with_json(move || {
        let detail = JobDetail::read(state.store.find_entry(&id)?)?;
        Ok(page_data::build_job_page(&detail, query.step))
    })
    .await
}

async fn serve_attempt_log(
    State(state): State<Arc<ServerState>>,
    Path((id, attempt_index)): Path<(String, usize)>,
) -> Response {
    respond_with_json(move || {
        let detail = JobDetail::read(state.store.find_entry(&id)?)?;
        Ok(detail.attempts.get(attempt_index).map(|row| row.log.clone()).into())
    })
    .await
}
