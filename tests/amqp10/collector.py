"""An OTLP receiver, on OpenTelemetry's own protocol classes."""

import contextlib
import http.server
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as service


def _attributes(holder):
    return {a.key: getattr(a.value, a.value.WhichOneof("value")) for a in holder.attributes}


class Collector(service.TraceServiceServicer):
    def __init__(self):
        self.spans = []

    def Export(self, request, _=None):
        for resource in request.resource_spans:
            for span in (span for scope in resource.scope_spans for span in scope.spans):
                self.spans.append((span, _attributes(resource.resource) | _attributes(span)))
        return messages.ExportTraceServiceResponse()

    def of(self, trace):
        return [each for each in self.spans if each[0].trace_id.hex() == trace]

    @contextlib.contextmanager
    def serving(self, protocol):
        """Gives the endpoint."""
        with self._grpc() if protocol == "Grpc" else self._http() as port:
            yield f"http://127.0.0.1:{port}"

    @contextlib.contextmanager
    def _grpc(self):
        server = grpc.server(ThreadPoolExecutor(1))
        service.add_TraceServiceServicer_to_server(self, server)
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            yield port
        finally:
            server.stop(None).wait()

    @contextlib.contextmanager
    def _http(self):
        collector = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_POST(self):
                assert self.path == "/v1/traces"
                assert self.headers["Content-Type"] == "application/x-protobuf"
                body = self.rfile.read(int(self.headers["Content-Length"]))
                collector.Export(messages.ExportTraceServiceRequest.FromString(body))
                self.send_response(200)
                self.end_headers()

        with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            try:
                yield server.server_port
            finally:
                server.shutdown()
