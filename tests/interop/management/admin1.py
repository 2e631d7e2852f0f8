"""Takes the rabbitmqadmin 1 named on the command line through an operator's day."""

import json
import shlex
import sys
import tempfile
import uuid
from typing import Any

from tool import BROKER, eventually, run

# The name of both the vhost and the user.
NAME = f"admin-{uuid.uuid4()}"


def admin(line: str, succeeds: bool = True) -> str:
    target = f"--host {BROKER.hostname} --port {BROKER.port} --vhost {NAME}"
    return run(sys.executable, sys.argv[1], *shlex.split(f"{target} {line}"), succeeds=succeeds)


def rows(line: str) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = json.loads(admin(f"--format raw_json {line}"))
    return found


def access_is_granted() -> None:
    admin(f"declare user name={NAME} password=clover tags=management")
    admin(f"declare permission vhost={NAME} user={NAME} configure= write= read=.*")
    admin(f"declare vhost_limit vhost={NAME} name=max-queues value=9")
    assert NAME in admin(f"--username {NAME} --password clover list vhosts")


def topology_is_declared() -> None:
    admin("declare exchange name=events type=topic")
    admin("declare queue name=jobs queue_type=quorum")
    admin("declare binding source=events destination=jobs routing_key=job.#")
    admin("""declare policy name=rule pattern=^jobs 'definition={"max-length": 5}'""")
    admin("""declare operator_policy name=cap pattern=. 'definition={"max-length": 9}'""")
    assert "inequivalent" in admin("declare exchange name=events type=direct", succeeds=False)


def messages_are_published_counted_taken_and_purged() -> None:
    for body in ["dig", "sow"]:
        assert "published" in admin(f"publish exchange=events routing_key=job.new payload={body}")
    assert "NOT routed" in admin("publish routing_key=nowhere payload=lost")
    counted = [{"messages": 2, "policy": "rule"}]
    eventually("both are counted", lambda: rows("list queues messages policy") == counted)
    assert [row["payload"] for row in rows("get queue=jobs ackmode=ack_requeue_false")] == ["dig"]
    admin("purge queue name=jobs")
    assert rows("get queue=jobs") == []


def everything_is_listed() -> None:
    for kind, word in [
        ("bindings", "job.#"),
        ("exchanges", "events"),
        ("nodes", "mem_used"),
        ("operator_policies", "cap"),
        ("permissions", NAME),
        ("policies", "rule"),
        ("users", "management"),
        ("vhost_limits", "max-queues"),
    ]:
        assert word in admin(f"list {kind}"), kind
    assert "queue_totals.messages" in admin("show overview")


def export_restores_what_was_deleted() -> None:
    with tempfile.NamedTemporaryFile() as file:
        admin(f"export {file.name}")
        admin("delete queue name=jobs")
        admin("delete policy name=rule")
        admin(f"import {file.name}")
    assert rows("list policies name") == [{"name": "rule"}]
    binding = "source=events destination=jobs destination_type=queue"
    admin(f"delete binding {binding} properties_key=job.%23")


admin(f"declare vhost name={NAME}")
for story in [
    access_is_granted,
    topology_is_declared,
    messages_are_published_counted_taken_and_purged,
    everything_is_listed,
    export_restores_what_was_deleted,
]:
    story()
    print("ok", story.__name__)
admin(f"delete user name={NAME}")
admin(f"delete vhost name={NAME}")
