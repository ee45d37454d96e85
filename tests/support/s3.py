"""moto's S3 server on this machine, and a relay in front of it that fails on request."""

import http.client
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET, TOKEN = "dummy-secret-key", "dummy-session-token"
SERVE = """
import logging, sys
from moto.server import ThreadedMotoServer
logging.getLogger("werkzeug").disabled = True
server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
server.start()
print(server.get_host_and_port()[1], flush=True)
sys.stdin.read()
server.stop()
"""


def environment(endpoint):
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_SESSION_TOKEN": TOKEN,
        "AWS_REGION": "us-east-1",
    }


@contextmanager
def server():
    with subprocess.Popen([sys.executable, "-c", SERVE], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield f"http://127.0.0.1:{int(process.stdout.readline())}"


@contextmanager
def relay(target, fault):
    """`fault(method, path)` gives None, a status, "stall", "cut" (half a reply), "lose" (all of it) or "drip"."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            body, chosen = self.rfile.read(int(self.headers.get("Content-Length", 0))), fault(self.command, self.path)
            if isinstance(chosen, int):  # S3 repeats the signed request in some errors.
                data = (
                    f"<Error><Code>Refused</Code><CanonicalRequest>{self.headers}</CanonicalRequest></Error>".encode()
                )
                status, headers = chosen, [("Content-Length", len(data))]
            else:
                connection = http.client.HTTPConnection(target.removeprefix("http://"))
                connection.request(self.command, self.path, body, dict(self.headers))
                reply = connection.getresponse()
                status, headers, data = reply.status, reply.getheaders(), reply.read()
                connection.close()
            if chosen in ("stall", "lose"):
                time.sleep(1.5 * (chosen == "stall"))
                return self.connection.shutdown(socket.SHUT_RDWR)
            self.send_response_only(status)
            for name, value in headers:
                self.send_header(name, value)
            self.end_headers()
            if chosen == "drip":  # The reply takes 0.6 s in all, but is never silent for long.
                for start in range(6):
                    self.wfile.write(data[len(data) * start // 6 : len(data) * (start + 1) // 6])
                    time.sleep(0.1)
                return None
            return self.wfile.write(data[: len(data) // 2] if chosen == "cut" else data)

        do_GET = do_PUT = do_HEAD = do_POST = do_DELETE = answer

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

        def handle_error(self, *arguments):
            pass

    with Server(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()
