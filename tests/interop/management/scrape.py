"""Has the promtool named on the command line check the broker's metrics."""

import sys
from urllib.request import urlopen

from tool import BROKER, PATIENCE_SECONDS, run

with urlopen(f"{BROKER.geturl()}/metrics", timeout=PATIENCE_SECONDS) as response:
    page = response.read().decode()
assert "rabbitmq_identity_info" in page, page
run(sys.argv[1], "check", "metrics", stdin=page)
print("ok promtool accepts the metrics")
