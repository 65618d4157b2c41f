//! Where the shards send OpenTelemetry spans.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tracing {
    /// An OTLP collector, without TLS, as in `http://collector.monitoring:4318`.
    #[schemars(length(max = 2048), regex(pattern = r"^http://[^\s$/][^\s$]*$"))]
    pub endpoint: String,
    /// Collectors take `HttpProtobuf` on port 4318, and `Grpc` on 4317.
    #[serde(default)]
    pub protocol: TracingProtocol,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum TracingProtocol {
    #[default]
    HttpProtobuf,
    Grpc,
}

impl Tracing {
    /// As the CRD's pattern, for manifests that no API server has seen.
    pub(crate) fn has_valid_endpoint(&self) -> bool {
        let rest = self.endpoint.strip_prefix("http://").unwrap_or_default();
        rest.starts_with(|it| it != '/')
            && !rest.contains(|it: char| it.is_whitespace() || it == '$')
    }

    /// OpenTelemetry's own variables, which a broker reads.
    pub fn environment(&self) -> [(&'static str, &str); 2] {
        let protocol = match self.protocol {
            TracingProtocol::HttpProtobuf => "http/protobuf",
            TracingProtocol::Grpc => "grpc",
        };
        [("OTEL_EXPORTER_OTLP_ENDPOINT", &self.endpoint), ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)]
    }
}
