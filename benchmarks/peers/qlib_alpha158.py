"""Qlib's Alpha158 on every fourth symbol, on two processes. Its cost is linear in the symbols."""

import json
import sys
import time

import qlib
from qlib.contrib.data.loader import Alpha158DL
from qlib.data import D

qlib.init(provider_uri=sys.argv[1], kernels=2, expression_cache=None, dataset_cache=None, logging_level="ERROR")
fields = [field.replace("$vwap", "(($high+$low+$close)/3)") for field in Alpha158DL.get_feature_config()[0]]
symbols = sorted(D.list_instruments(D.instruments("all"), as_list=True))[::4]
started = time.perf_counter()
rows = len(D.features(symbols, fields))
print(json.dumps({"rate": rows / (time.perf_counter() - started)}))
