"""Script that simulates an Inference Endpoint in a process that cannot import hf_msa.

Usage: endpoint.py CHECKPOINT [CHECKPOINT ...] REQUESTS_JSON

Prints the responses of each checkpoint as one line of JSON.
"""

import json
import runpy
import sys
from pathlib import Path

sys.modules["hf_msa"] = None  # Importing hf_msa now raises ModuleNotFoundError.

*checkpoints, requests_file = sys.argv[1:]
for checkpoint in checkpoints:
    handler = runpy.run_path(f"{checkpoint}/handler.py")["EndpointHandler"](checkpoint)
    responses = []
    for request in json.loads(Path(requests_file).read_text()):
        try:
            responses.append(handler(request))
        except ValueError as error:  # An endpoint maps ValueError to HTTP status 400.
            responses.append({"error": str(error)})
    print(json.dumps(responses))
