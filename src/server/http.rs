//! The HTTP port: `/healthz`, `/metrics` and Paimon's REST catalog.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use lough_log_server::{Credentials, Node};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tokio::net::TcpListener;

use super::rest_catalog::Refusal;

const NO_TOKEN: &str = "send the token from client.toml as `Authorization: Bearer`";
const SECONDS_BUCKETS: &[f64] =
    &[0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0];

#[derive(Clone)]
struct Shared {
    node: Node,
    credentials: Arc<Credentials>,
    metrics: PrometheusHandle,
    on_loopback: bool,
}

impl Shared {
    fn has_token(&self, headers: &HeaderMap) -> bool {
        let token =
            headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        token.is_some_and(|token| self.credentials.accepts(token))
    }
}

/// Starts recording. This has to come before anything takes a handle on a metric.
pub fn record_metrics() -> Result<PrometheusHandle> {
    let handle = PrometheusBuilder::new().set_buckets(SECONDS_BUCKETS)?.install_recorder()?;
    lough_log_server::describe_metrics();
    Ok(handle)
}

/// Serves until it is dropped.
pub async fn serve(
    listener: TcpListener,
    node: Node,
    credentials: Arc<Credentials>,
    metrics: PrometheusHandle,
    catalog: Router,
) -> Result<()> {
    let shared = Shared {
        node,
        credentials,
        metrics: metrics.clone(),
        on_loopback: listener.local_addr()?.ip().is_loopback(),
    };
    let catalog = catalog.layer(from_fn_with_state(shared.clone(), needs_token));
    let routes = Router::new()
        .route("/healthz", get(health))
        .route("/metrics", get(scrape))
        .with_state(shared)
        .nest("/v1", catalog);
    // Histograms keep every sample until they are folded, whether or not anybody scrapes them.
    let fold = async {
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            metrics.run_upkeep();
        }
    };
    tokio::select! {
        served = axum::serve(listener, routes).into_future() => Ok(served?),
        never = fold => never,
    }
}

async fn health(State(shared): State<Shared>) -> (StatusCode, &'static str) {
    shared
        .node
        .check_health()
        .map_or((StatusCode::SERVICE_UNAVAILABLE, "stopped\n"), |()| (StatusCode::OK, "ok\n"))
}

async fn needs_token(State(shared): State<Shared>, request: Request, next: Next) -> Response {
    match shared.has_token(request.headers()) {
        true => next.run(request).await,
        false => Refusal::new(StatusCode::UNAUTHORIZED, NO_TOKEN).into_response(),
    }
}

/// Metrics name tables, so only this machine may read them without the token.
async fn scrape(State(shared): State<Shared>, headers: HeaderMap) -> Response {
    let text = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let allowed = match text(header::AUTHORIZATION) {
        Some(_) => shared.has_token(&headers),
        // A web page can reach loopback under a name of its own, so the name has to be loopback too.
        None => shared.on_loopback && text(header::HOST).is_some_and(names_loopback),
    };
    if !allowed {
        let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
        return (StatusCode::UNAUTHORIZED, challenge, format!("{NO_TOKEN}\n")).into_response();
    }
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], shared.metrics.render()).into_response()
}

fn names_loopback(authority: &str) -> bool {
    authority.parse::<Authority>().is_ok_and(|authority| {
        let host = authority.host().trim_matches(['[', ']']);
        host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    })
}
