"""Plays the model for a real agent: scripted_model.py STEPS.json PROGRAM [ARGUMENT...]

It serves Anthropic's and OpenAI's APIs on loopback, in the network namespace that it is started in, and runs the
program. Each turn is answered with the next step, a tool's name and its input. `heard.json`, beside the steps, then
has each step's result and the keys that came. With `server.pem` there it speaks TLS on port 443. `TASK_0` in a
step stands for the id of the first command that Claude Code put in the background.
"""

import http.server
import json
import pathlib
import re
import ssl
import subprocess
import sys
import threading

folder = pathlib.Path(sys.argv[1]).parent
steps = json.loads(pathlib.Path(sys.argv[1]).read_text())
results, keys = {}, set()


def text_of(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def next_step():
    if len(results) >= len(steps):
        return None
    tasks = re.findall(r"ID: (\w+)", "".join(results.values()))
    step = re.sub(r"TASK_(\d)", lambda number: tasks[int(number[1])], json.dumps(steps[len(results)]))
    return json.loads(step)


def anthropic(request):
    for message in request["messages"]:
        for part in message["content"] if isinstance(message["content"], list) else []:
            if part["type"] == "tool_result":
                results.setdefault(part["tool_use_id"], text_of(part.get("content", "")))
    block, delta, reason = {"type": "text", "text": ""}, {"type": "text_delta", "text": "finished"}, "end_turn"
    # One without tools is on the side, as for a title.
    if request.get("tools") and (step := next_step()):
        block = {"type": "tool_use", "id": f"toolu_{len(results)}", "name": step[0], "input": {}}
        delta, reason = {"type": "input_json_delta", "partial_json": json.dumps(step[1])}, "tool_use"
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{len(results)}", "role": "assistant", "model": request["model"], "content": []}
    yield {"type": "message_start", "message": message | {"type": "message", "usage": usage}}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
    yield {"type": "message_stop"}


def openai(request):
    for item in request["input"]:
        if item.get("type", "").endswith("_call_output"):
            results.setdefault(item["call_id"], text_of(item["output"]))
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "finished"}]}
    if step := next_step():
        # Codex's models call tools from JavaScript.
        script = f"text(JSON.stringify(await tools.{step[0]}({json.dumps(step[1])})))"
        item = {"type": "custom_tool_call", "call_id": f"call_{len(results)}", "name": "exec", "input": script}
    yield {"type": "response.created", "response": {"id": "response"}}
    yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": {"id": "response"}}


class Model(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def reply(self, status, kind, body):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Connection", "close")
        self.send_header("Content-Length", str(len(body.encode())))
        self.end_headers()
        self.wfile.write(body.encode())

    def do_GET(self):
        # Codex takes this status to mean that there are no WebSockets.
        self.reply(426 if "Upgrade" in self.headers else 404, "application/json", "{}")

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        api = {"/v1/messages": anthropic, "/v1/responses": openai}.get(self.path.partition("?")[0])
        if not api:
            return self.reply(200, "application/json", '{"input_tokens": 1}')
        keys.add(self.headers["X-Api-Key"] or self.headers.get("Authorization", "").removeprefix("Bearer "))
        (folder / "last.json").write_bytes(body)
        events = (f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in api(json.loads(body)))
        self.reply(200, "text/event-stream", "".join(events))

    def log_message(self, *_):
        pass


is_secure = (folder / "server.pem").exists()
server = http.server.ThreadingHTTPServer(("127.0.0.1", 443 if is_secure else 8080), Model)
if is_secure:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server.pem", folder / "server.key")
    server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
threading.Thread(target=server.serve_forever, daemon=True).start()
status = subprocess.call(sys.argv[2:])
heard = {"results": list(results.values()), "keys": sorted(keys)}
(folder / "heard.json").write_text(json.dumps(heard))
sys.exit(status)
