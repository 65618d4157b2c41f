//! The HTTP and HTTPS ports: probes, metrics and the console's files for anybody, and the admin routes.

mod guard;

use std::{collections::VecDeque, net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    middleware,
    response::{IntoResponse, Response},
    routing::get,
};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;
use topicmesh_net::{Stream, Tls, monitor::OPEN_METRICS};

use crate::{Broker, admin, host::Unavailable, metrics};

/// Past this the oldest connection is closed, so that idle ones cannot shut out a probe.
const MAX_CONNECTIONS: usize = 512;
const MAX_HEAD_BYTES: usize = 64 << 10;
/// Also how long a connection may be idle. It is longer than a usual scrape interval.
const HEAD_DEADLINE: Duration = Duration::from_secs(75);

/// Unless it `allows_plaintext`, the plain port shows the network only probes and metrics. A secure
/// port that is public has no metrics.
pub async fn serve(
    plain: TcpListener,
    secure: Option<TcpListener>,
    allows_plaintext: bool,

    broker: Arc<Broker>,
) -> anyhow::Result<()> {
    let probes = Router::new()
        // It is answered on the host's thread, so an answer shows that turns are being taken.
        .route("/livez", get(|| async { "alive\n" }))
        .route("/readyz", get(readiness))
        .with_state(broker.clone());
    let monitoring = probes.clone().route("/metrics", get(scrape).with_state(broker.clone()));
    let is_loopback = plain.local_addr()?.ip().is_loopback();
    let admin = admin::router(broker.clone())
        .layer(middleware::from_fn_with_state(is_loopback, guard::refuse_other_sites));
    let admin = admin.merge(topicmesh_console::router());
    let [everything, without_metrics, without_logins] = [
        monitoring.clone().merge(admin.clone()),
        probes.merge(admin),
        // The console goes too, or its form would ask for a password and send it in the clear.
        monitoring.fallback(guard::insist_on_tls),
    ]
    .map(|routes| routes.layer(middleware::map_response(guard::restrict_browser)));

    let plain = listen(plain, None, |remote| {
        if allows_plaintext || guard::is_own_pod(remote) { &everything } else { &without_logins }
    });
    let Some((secure, tls)) = secure.zip(broker.identity.client_tls.clone()) else {
        return plain.await;
    };
    // The clients' Service may lead here from outside the cluster, and metrics name queues.
    tokio::try_join!(plain, listen(secure, Some(tls), |_| &without_metrics)).map(drop)
}

async fn listen<'a>(
    listener: TcpListener,
    tls: Option<Tls>,
    routes_for: impl Fn(SocketAddr) -> &'a Router,
) -> anyhow::Result<()> {
    let mut connections = VecDeque::<AbortOnDropHandle<()>>::new();
    loop {
        let (socket, remote) = topicmesh_net::accept(&listener).await;
        connections.retain(|task| !task.is_finished());
        if connections.len() == MAX_CONNECTIONS {
            connections.pop_front();
        }
        let connection = answer(socket, tls.clone(), routes_for(remote).clone());
        connections.push_back(AbortOnDropHandle::new(tokio::spawn(async move {
            if let Err(error) = connection.await {
                tracing::debug!(%remote, %error, "an HTTP connection failed");
            }
        })));
    }
}

async fn answer(socket: TcpStream, tls: Option<Tls>, routes: Router) -> anyhow::Result<()> {
    let stream = match tls {
        Some(tls) => tls.accept(socket).await?,
        None => Stream::Plain(socket),
    };
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_DEADLINE)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes));
    Ok(connection.await?)
}

async fn readiness(State(broker): State<Arc<Broker>>) -> Response {
    match broker.host.ask(|host| host.unreadiness()).await {
        Ok(None) => "ready\n".into_response(),
        Ok(Some(why)) => unavailable(&why),
        Err(Unavailable(state)) => unavailable(&format!("is {state}")),
    }
}

async fn scrape(State(broker): State<Arc<Broker>>) -> Response {
    match metrics::render(&broker).await {
        Ok(page) => ([(CONTENT_TYPE, OPEN_METRICS)], page).into_response(),
        Err(Unavailable(state)) => unavailable(&format!("is {state}")),
    }
}

fn unavailable(why: &str) -> Response {
    (StatusCode::SERVICE_UNAVAILABLE, format!("the shard {why}\n")).into_response()
}
