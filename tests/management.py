"""RabbitMQ's management API, on either broker."""

import base64
import json
import urllib.error
import urllib.request
from urllib.parse import quote

from harness import DEADLINE

_http = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def path(*names):
    return "/".join(quote(name, safe="") for name in names)


class Api:
    def __init__(self, url, user="guest", password="guest"):
        self.url = url
        self.login = base64.b64encode(f"{user}:{password}".encode()).decode()

    def call(self, method, path, body=None):
        """Gives the status and the JSON. A body of bytes is sent as it is."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"Authorization": f"Basic {self.login}", "Content-Type": "application/json"}
        request = urllib.request.Request(f"{self.url}/api/{path}", data, headers, method=method)
        try:
            response = _http.open(request, timeout=DEADLINE)
        except urllib.error.HTTPError as refusal:
            response = refusal
        with response:
            return response.status, json.loads(response.read() or "null")

    def ok(self, method, path, body=None):
        status, answer = self.call(method, path, body)
        assert 200 <= status < 300, (method, path, status, answer)
        return answer

    def get(self, path):
        return self.ok("GET", path)

    def policy(self, vhost, name, pattern, definition, **more):
        self.ok(
            "PUT",
            path("policies", vhost, name),
            {"pattern": pattern, "definition": definition, **more},
        )
