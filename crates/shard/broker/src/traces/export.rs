//! Sending spans to a collector, without ever holding up a message.

use std::{env, sync::Arc, time::Duration};

use opentelemetry::KeyValue;
use opentelemetry_otlp::{OTEL_EXPORTER_OTLP_ENDPOINT, OTEL_EXPORTER_OTLP_TRACES_ENDPOINT};
use opentelemetry_sdk::{
    Resource,
    trace::{SpanData, SpanExporter},
};
use prometheus_client::metrics::counter::Counter;
use tokio::{sync::mpsc, task::JoinHandle, time::timeout};

use super::{Deaths, Tracer, sample::Sample};
use crate::Broker;

const MAX_WAITING: usize = 8192;
const BATCH_SPANS: usize = 512;
/// How long a batch that is not full gathers spans.
const GATHER: Duration = Duration::from_millis(100);
const FLUSH: Duration = Duration::from_millis(500);
const READ_PER_TURN: usize = 256;

pub(super) enum Work {
    Span(Box<SpanData>),
    Deaths(Deaths),
}

impl From<SpanData> for Work {
    fn from(span: SpanData) -> Self {
        Self::Span(Box::new(span))
    }
}

pub struct Exporter {
    otlp: opentelemetry_otlp::SpanExporter,
    broker: Arc<Broker>,
    dropped: Counter,
    is_failing: bool,
}

pub struct Exporting(JoinHandle<()>);

impl Exporter {
    /// `None` without an endpoint. A bad one must not keep a shard from serving.
    pub fn from_environment(broker: &Arc<Broker>) -> Option<Self> {
        let names = [OTEL_EXPORTER_OTLP_TRACES_ENDPOINT, OTEL_EXPORTER_OTLP_ENDPOINT];
        let endpoint =
            names.into_iter().filter_map(|name| env::var(name).ok()).find(|it| !it.is_empty())?;
        let built = match endpoint.starts_with("http://") {
            true => {
                opentelemetry_otlp::SpanExporter::builder().build().map_err(|it| it.to_string())
            }
            false => Err("give an http:// endpoint, such as that of a collector nearby".into()),
        };
        let mut otlp =
            built.inspect_err(|error| tracing::error!(error, "cannot export spans")).ok()?;
        let identity = &broker.identity;
        let resource = Resource::builder()
            .with_service_name(format!("topicmesh-{}", identity.name))
            .with_attributes([
                KeyValue::new("service.namespace", identity.namespace.clone()),
                KeyValue::new(
                    "service.instance.id",
                    format!("{}-{}", identity.name, identity.ordinal),
                ),
            ]);
        otlp.set_resource(&resource.build());
        Some(Self { otlp, broker: broker.clone(), dropped: Counter::default(), is_failing: false })
    }

    pub fn start(self) -> (Tracer, Exporting) {
        let (work, queue) = mpsc::channel(MAX_WAITING);
        (Tracer::new(work, self.dropped.clone()), Exporting(tokio::spawn(self.run(queue))))
    }

    async fn run(mut self, mut queue: mpsc::Receiver<Work>) {
        let mut waiting = Vec::new();
        while queue.recv_many(&mut waiting, BATCH_SPANS).await > 0 {
            let mut spans = Vec::new();
            for work in waiting.drain(..) {
                match work {
                    Work::Span(span) => spans.push(*span),
                    Work::Deaths(deaths) => self.read(deaths, &mut spans).await,
                }
            }
            self.export(spans).await;
            if queue.len() < BATCH_SPANS {
                tokio::time::sleep(GATHER).await;
            }
        }
    }

    async fn read(&mut self, Deaths { messages, attributes }: Deaths, spans: &mut Vec<SpanData>) {
        let mut positions = messages.positions();
        while let some = positions.by_ref().take(READ_PER_TURN).collect::<Vec<_>>()
            && !some.is_empty()
        {
            let samples = self.broker.host.look(move |shard| {
                some.iter()
                    .filter_map(|&at| Sample::of(&shard.read(at)?.message()))
                    .collect::<Vec<_>>()
            });
            for mut sample in samples.await.unwrap_or_default() {
                sample.attributes.extend_from_slice(&attributes);
                spans.push(sample.end("dead-lettered"));
            }
            if spans.len() >= BATCH_SPANS {
                self.export(std::mem::take(spans)).await;
            }
        }
    }

    async fn export(&mut self, spans: Vec<SpanData>) {
        let count = spans.len() as u64;
        if count == 0 {
            return;
        }
        let result = self.otlp.export(spans).await;
        if let Err(error) = &result {
            self.dropped.inc_by(count);
            if !self.is_failing {
                tracing::warn!(%error, "cannot export spans; check the collector and its protocol");
            }
        }
        self.is_failing = result.is_err();
    }
}

impl Exporting {
    /// For once the [`Tracer`] has gone.
    pub async fn finish(self) {
        // A collector that does not answer must not keep a shard from stopping.
        let _ = timeout(FLUSH, self.0).await;
    }
}
