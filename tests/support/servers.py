"""Stand-ins for Yahoo, Tushare and OpenAI, which the real clients talk to."""

import json
import threading
import time
from collections import defaultdict
from email.parser import BytesParser
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np
import pandas as pd
import requests


class Loopback:
    """`answer(path, body, headers)` gives a status, a body and optionally headers."""

    def __init__(self):
        owner = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                status, reply, *extra = owner.answer(self.path, body, self.headers)
                data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
                self.send_response(status)
                for name, value in {
                    "content-type": "application/json",
                    "content-length": len(data),
                    **dict(*extra),
                }.items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(data)

            do_GET = do_POST

            def log_message(self, *arguments):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 256

            def handle_error(self, *arguments):  # A killed client hangs up.
                pass

        self._server = Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()


def completion(text, finish="stop", **message):
    choice = {"index": 0, "finish_reason": finish, "message": {"role": "assistant", "content": text, **message}}
    return {
        "id": "c",
        "object": "chat.completion",
        "choices": [choice],
        "usage": {"prompt_tokens": 100, "completion_tokens": 50},
    }


class OpenAI(Loopback):
    """`script` holds answers to give first. A batch stays in progress until `finish` is called."""

    def __init__(self, latency=0.0):
        super().__init__()
        self.url += "/v1"
        self.latency, self.script, self.calls, self.headers = latency, [], [], []
        self.files, self.batches = {}, {}
        self.reply = lambda body: completion(f"Reply to: {body['messages'][-1]['content']}")
        self.lose_next_batch_reply = False

    def answer(self, path, body, headers):
        self.headers.append(headers)
        path = urlsplit(path).path.removeprefix("/v1/").split("/")
        if path == ["chat", "completions"]:
            self.calls.append(json.loads(body))
            time.sleep(self.latency)
            try:
                return self.script.pop(0)
            except IndexError:
                return 200, self.reply(json.loads(body))
        if path == ["files"]:
            form = BytesParser().parsebytes(f"content-type: {headers['content-type']}\n\n".encode() + body)
            return 200, {
                "id": self._keep(next(p for p in form.get_payload() if p.get_filename()).get_payload(decode=True))
            }
        if path[0] == "files":
            return 200, self.files[path[1]]
        if path == ["batches"] and body:
            name = f"batch{len(self.batches)}"
            self.batches[name] = json.loads(body) | {
                "id": name,
                "status": "in_progress",
                "created_at": int(time.time()),
            }
            lost, self.lose_next_batch_reply = self.lose_next_batch_reply, False
            return (500, {}) if lost else (200, self.batches[name])
        if path[1:] and path[1] not in self.batches:
            return 404, {"error": {"message": "No such batch."}}
        return 200, self.batches[path[1]] if path[1:] else {
            "data": list(self.batches.values())[::-1],
            "has_more": False,
        }

    def finish(self, status="completed", lose=0):
        """End every running batch, with its results reversed and `lose` of them missing or failed."""
        for batch in self.batches.values():
            if batch["status"] == "in_progress":
                lines = [json.loads(line) for line in self.files[batch["input_file_id"]].splitlines()][::-1]
                results = [
                    {"custom_id": r["custom_id"], "response": {"status_code": 200, "body": self.reply(r["body"])}}
                    for r in lines[lose:]
                ]
                results += [
                    {"custom_id": r["custom_id"], "response": {"status_code": 500, "body": {}}}
                    for r in lines[:lose][:1]
                ]
                output = None if status == "failed" else self._keep("\n".join(map(json.dumps, results)).encode())
                batch |= {"status": status, "output_file_id": output}

    def _keep(self, data):
        self.files[name := f"file{len(self.files)}"] = data
        return name


class Tushare(Loopback):
    """`tables` holds each endpoint's rows. Like the real one, it answers newest first and cuts silently at `cap`."""

    def __init__(self):
        super().__init__()
        self.tables, self.errors, self.asked, self.cap = {}, defaultdict(list), [], 6000

    def answer(self, path, body, headers):
        name, given = path.rpartition("/")[2], json.loads(body)["params"]
        self.asked.append((name, given))
        if self.errors[name]:
            error = self.errors[name].pop(0)
            return (error, b"") if isinstance(error, int) else (200, {"code": 40203, "msg": error, "data": None})
        rows = self.tables.get(name, pd.DataFrame(columns=["ts_code"]))
        key = "index_code" if "index_code" in given else "ts_code"
        rows = rows[rows[key] == given[key]]
        if "start_date" in given:
            when = "trade_time" if "trade_time" in rows else "trade_date"
            rows = rows[rows[when].between(given["start_date"], given["end_date"])].sort_values(when, ascending=False)
        data = {
            "fields": list(rows),
            "items": rows.head(self.cap).to_numpy().tolist(),
            "has_more": len(rows) > self.cap,
        }
        return 200, {"code": 0, "msg": "", "data": data}


class Yahoo(requests.adapters.BaseAdapter):
    """A transport for yfinance.

    It is given bars as traded, and serves them split-adjusted to `today`, as Yahoo does.
    """

    def __init__(self):
        super().__init__()
        self.bars, self.recorded, self.failures, self.asked = {}, {}, defaultdict(list), []
        self.today, self.listed = pd.Timestamp("2100-01-01"), {}

    def serve(self, bars):
        self.bars |= dict(list(bars.groupby("symbol")))

    def send(self, request, **options):
        address, response = urlsplit(request.url), requests.Response()
        response.status_code, body = 200, b"crumb"
        if "/chart/" in address.path:
            query = {key: values[0] for key, values in parse_qs(address.query).items()}
            response.status_code, body = self._chart(unquote(address.path.rpartition("/")[2]), query)
        elif "/quote" in address.path:
            response.status_code, body = 404, b"{}"
        response._content, response.url, response.request = body, request.url, request
        return response

    def close(self):
        pass

    def _chart(self, symbol, query):
        if "period1" in query:
            self.asked.append(
                (symbol, pd.Timestamp(int(query["period1"]), unit="s"), pd.Timestamp(int(query["period2"]), unit="s"))
            )
            if self.failures[symbol]:
                error = {"chart": {"result": None, "error": {"code": "Internal", "description": "Try later"}}}
                return self.failures[symbol].pop(0), json.dumps(error).encode()
        if symbol in self.recorded:
            return 200, self.recorded[symbol]
        if symbol not in self.bars:
            error = {"code": "Not Found", "description": "No data found, symbol may be delisted"}
            return 404, json.dumps({"chart": {"result": None, "error": error}}).encode()
        bars = self.bars[symbol][lambda rows: rows.date <= self.today]
        split, dividend = (
            bars.get(name, pd.Series(nothing, bars.index)) for name, nothing in (("split", 1.0), ("dividend", 0.0))
        )
        later = split[::-1].cumprod()[::-1] / split
        opens = pd.DatetimeIndex(bars.date) + pd.Timedelta("9.5h" if query["interval"] == "1d" else 0)
        stamps = opens.tz_localize("America/New_York").as_unit("s").asi8
        span = (stamps >= int(query.get("period1", 0))) & (stamps < int(query.get("period2", 2**40)))
        traded = span & (bars.close.notna() | bars.volume.notna()).to_numpy()
        quote = {
            name: (bars[name] / later).astype("float32").astype(float)[traded]
            for name in ("open", "high", "low", "close")
        }
        quote = {name: [None if np.isnan(v) else v for v in values] for name, values in quote.items()}
        quote["volume"] = (bars.volume * later)[traded].round().tolist()
        meta = {
            "currency": "USD",
            "symbol": symbol,
            "instrumentType": "EQUITY",
            "exchangeTimezoneName": "America/New_York",
        }
        meta |= {
            "validRanges": ["1d", "max"],
            "firstTradeDate": int(pd.Timestamp(self.listed.get(symbol, "1990")).timestamp()),
        }
        result = {"meta": meta, "indicators": {"quote": [{}]}}
        if traded.any():
            splits = {
                str(t): {"date": int(t), "numerator": r, "denominator": 1, "splitRatio": f"{r}:1"}
                for t, r in zip(stamps[span], split[span], strict=True)
                if r != 1
            }
            paid = {
                str(t): {"date": int(t), "amount": d}
                for t, d in zip(stamps[span], (dividend / later)[span], strict=True)
                if d
            }
            result |= {
                "timestamp": stamps[traded].tolist(),
                "events": {k: v for k, v in (("splits", splits), ("dividends", paid)) if v},
            }
            result["indicators"] = {"quote": [quote], "adjclose": [{"adjclose": quote["close"]}]}
        return 200, json.dumps({"chart": {"result": [result], "error": None}}).encode()


class Files(Loopback):
    def __init__(self):
        super().__init__()
        self.files = {}

    def answer(self, path, body, headers):
        name = path.rpartition("/")[2]
        return (200, self.files[name]) if name in self.files else (404, b"")
