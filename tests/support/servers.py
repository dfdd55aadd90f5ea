"""Local HTTP servers that answer as a test scripts them."""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    path: str
    headers: Message
    body: bytes

    @property
    def messages(self):
        return json.loads(self.body)["messages"]


@dataclass
class Response:
    body: bytes | str | dict = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    delay: float = 0


class Server:
    """Set `answer` to a function of the request, or call `script`."""

    def __init__(self, host="127.0.0.1"):
        self.requests, self.answer = [], lambda request: Response(status=404)
        self._stopping, server = threading.Event(), self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                server.requests.append(request := Request(self.path, self.headers, body))
                response = server.answer(request)
                server._stopping.wait(response.delay)
                is_json = isinstance(response.body, dict)
                body = json.dumps(response.body) if is_json else response.body
                body = body.encode() if isinstance(body, str) else body
                headers = {"Content-Type": "application/json" if is_json else "text/html"} | response.headers
                with suppress(ConnectionError):
                    self.send_response(response.status)
                    for name, value in (headers | {"Content-Length": len(body)}).items():
                        self.send_header(name, str(value))
                    self.end_headers()
                    self.wfile.write(body)

            do_POST = do_GET

            def log_message(self, *_):
                pass

        self._http = ThreadingHTTPServer((host, 0), Handler)
        self.url = f"http://{host}:{self._http.server_port}"

    def script(self, *responses):
        """One for each request, in order. The last is repeated."""
        waiting = list(responses)
        self.answer = lambda request: waiting.pop(0) if len(waiting) > 1 else waiting[0]

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._http.shutdown()
        self._http.server_close()


def completion(content, finish_reason="stop", **options):
    message = {"role": "assistant", "content": json.dumps(content) if isinstance(content, dict) else content}
    usage = {"prompt_tokens": 10, "completion_tokens": 3}
    return Response(
        {"choices": [{"index": 0, "message": message, "finish_reason": finish_reason}], "usage": usage},
        **options,
    )


def obliging_model(request):
    """Gives every agent a well-formed answer, with some ids to repair."""
    schema = json.loads(request.body).get("response_format", {}).get("json_schema", {}).get("schema")
    by_type = {"string": "They like coffee.", "array": []}
    if not schema:
        return completion("They like coffee in the morning.")
    answer = {name: by_type[kind["type"]] for name, kind in schema["properties"].items()}
    return completion(answer | ({"places": [3, 3, 99999]} if "places" in answer else {}))
