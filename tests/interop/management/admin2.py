"""Takes the rabbitmqadmin 2 named on the command line through an operator's day.

It parses every answer strictly, so a list that prints at all has the right fields and types.
"""

import os
import shlex
import sys
import tempfile
import uuid

import pika
from tool import BROKER, eventually, run

# The name of both the vhost and the user.
NAME = f"admin-{uuid.uuid4()}"


def admin(line: str) -> str:
    target = f"--host {BROKER.hostname} --port {BROKER.port} --vhost {NAME} --non-interactive"
    return run(sys.argv[1], *shlex.split(f"{target} {line}"))


def assert_listed(*pairs: tuple[str, str]) -> None:
    for command, word in pairs:
        assert word in admin(command), command


def broker_is_described_and_healthy() -> None:
    assert_listed(
        ("show overview", "4."),
        ("show churn", "onnection"),
        ("list nodes", "@"),
        ("list feature_flags", "stream_queue"),
    )
    admin("list deprecated_features")
    admin(f"show memory_breakdown_in_bytes --node {admin('list nodes').split()[0]}")
    admin("feature_flags enable_all")
    admin("rebalance queues")
    for check in ["local_alarms", "cluster_wide_alarms", "node_is_quorum_critical"]:
        admin(f"health_check {check}")
    admin(f"health_check port_listener --port {BROKER.port}")
    admin("health_check protocol_listener --protocol amqp")


def access_is_granted() -> None:
    admin(f"declare user --name {NAME} --password clover --tags management")
    admin(f"declare permissions --user {NAME} --configure .* --write .* --read .*")
    admin(f"declare user_limit --user {NAME} --name max-channels --value 9")
    admin("declare vhost_limit --name max-queues --value 9")
    assert_listed(
        (f"--username {NAME} --password clover list vhosts", NAME),
        ("list users", NAME),
        ("list permissions", NAME),
        ("list user_limits", "max-channels"),
        ("list vhost_limits", "max-queues"),
    )


def topology_is_declared() -> None:
    admin("declare exchange --name events --type topic")
    admin("declare queue --name jobs --type quorum --durable true")
    admin("declare stream --name audit --expiration 7D")
    binding = "--source events --destination-type queue --destination jobs --routing-key"
    admin(f"declare binding {binding} job.#")
    admin(f"declare binding {binding} 'a mistake'")
    admin(f"delete binding {binding} 'a mistake'")
    rule = """--pattern ^jobs --apply-to queues --definition '{"max-length": 5}'"""
    admin(f"declare policy --name rule {rule}")
    admin(f"declare operator_policy --name cap {rule}")
    assert_listed(
        ("list exchanges", "events"),
        ("list queues", "audit"),
        ("queues show --name jobs", "quorum"),
        ("list bindings", "job.#"),
        ("list policies", "rule"),
        ("list operator_policies", "cap"),
        ("list parameters", "max-queues"),
    )


def messages_are_published_taken_and_purged() -> None:
    admin("publish message --exchange events --routing-key job.new --payload water")
    assert "water" in admin("get messages --queue jobs --ack-mode ack_requeue_true")
    admin("purge queue --name jobs")


def clients_are_listed_and_closed() -> None:
    parameters = pika.URLParameters(os.environ["AMQP_URL"])
    parameters.virtual_host = NAME
    parameters.credentials = pika.PlainCredentials(NAME, "clover")
    channel = pika.BlockingConnection(parameters).channel()
    channel.basic_consume("jobs", print, consumer_tag="worker")
    eventually("the consumer is listed", lambda: "worker" in admin("list consumers"))
    eventually("the channel is listed", lambda: NAME in admin("list channels"))
    assert_listed(("list connections", NAME), (f"list user_connections --username {NAME}", NAME))
    admin(f"close user_connections --username {NAME}")
    eventually("the consumer is gone", lambda: "worker" not in admin("list consumers"))


def export_restores_what_was_deleted() -> None:
    for scope_out, scope_in in [("", ""), ("_from_vhost", "_into_vhost")]:
        with tempfile.NamedTemporaryFile() as file:
            admin(f"definitions export{scope_out} --file {file.name}")
            admin("delete queue --name jobs")
            admin(f"definitions import{scope_in} --file {file.name}")
        assert "job.#" in admin("list bindings")


admin(f"declare vhost --name {NAME}")
for story in [
    broker_is_described_and_healthy,
    access_is_granted,
    topology_is_declared,
    messages_are_published_taken_and_purged,
    clients_are_listed_and_closed,
    export_restores_what_was_deleted,
]:
    story()
    print("ok", story.__name__)
admin(f"delete user --name {NAME}")
admin(f"delete vhost --name {NAME}")
