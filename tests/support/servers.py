"""Local HTTP servers that answer as a test scripts them."""

import json
import re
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
    def json(self):
        return json.loads(self.body)

    @property
    def messages(self):
        return self.json["messages"]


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


def tool_calls(*calls):
    """Each call is a tool's name and its arguments."""
    response = completion(None, "tool_calls")
    response.body["choices"][0]["message"]["tool_calls"] = [
        {
            "id": f"call-{number}",
            "type": "function",
            "function": {"name": name, "arguments": json.dumps(arguments)},
        }
        for number, (name, arguments) in enumerate(calls)
    ]
    return response


def obliging_model(request):
    """Gives every agent a well-formed answer, with some ids to repair. It ignores tools, and reads no schema."""
    asked = " ".join(message["content"] or "" for message in request.messages)
    if "JSON" not in asked:
        return completion("They like coffee in the morning.")
    lists = dict.fromkeys(("web_search", "web_fetch", "claims", "by_profile", "by_pattern"), ())
    answer = (
        dict.fromkeys(("profile", "pattern", "reason"), "They like coffee.")
        | lists
        | {"places": [3, 3, 99999]}
    )
    return completion({key: answer[key] for key in re.findall(r'"(\w+)"', asked) if key in answer})


def calling_model(request):
    """Like `obliging_model`, but with tool calls. It refuses a conversation in which a call has no result."""
    body = request.json
    made = [call["id"] for message in body["messages"] for call in message.get("tool_calls", ())]
    if made != [message["tool_call_id"] for message in body["messages"] if message["role"] == "tool"]:
        return Response({"error": {"message": "Each call needs one result."}}, 400)
    names = [tool["function"]["name"] for tool in body.get("tools", ())]
    if not names or body.get("tool_choice") == "none":
        return obliging_model(request)
    if "web_search" in names:
        return tool_calls(
            ("verify_claims", {"claims": []}) if made else ("web_search", {"themes": ["concerts"]})
        )
    return tool_calls(*((name, {"word": "one"} if name == "echo" else {}) for name in names))
