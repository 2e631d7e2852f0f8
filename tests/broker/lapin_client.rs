//! The broker as lapin sees it: a client that was written for RabbitMQ, not for these tests.

use std::sync::mpsc;

use lapin::message::DeliveryResult;
use lapin::options::*;
use lapin::types::FieldTable;
use lapin::{BasicProperties, Channel, Confirmation, Connection, ErrorKind, Result};
use tokio::runtime::Runtime;
use tokio::time::timeout;

use crate::support::{PATIENCE, on_any_broker};

/// Runs `story` on a channel in confirm mode, on which the durable queue `jobs` is declared.
fn with_lapin(story: impl AsyncFn(&Channel) -> Result<()>) {
    on_any_broker(|broker| {
        let url =
            format!("amqp://guest:guest@{}/{}", broker.amqp, broker.vhost.replace('/', "%2f"));
        let session = async {
            let connection = Connection::connect(&url, Default::default()).await?;
            let channel = connection.create_channel().await?;
            let durable = QueueDeclareOptions { durable: true, ..Default::default() };
            channel.queue_declare("jobs".into(), durable, FieldTable::default()).await?;
            channel.confirm_select(Default::default()).await?;
            story(&channel).await?;
            connection.close(200, "done".into()).await
        };
        let outcome = Runtime::new().unwrap().block_on(async { timeout(PATIENCE, session).await });
        outcome.expect("the story ends").unwrap();
    });
}

async fn publish(channel: &Channel, queue: &str, body: &[u8]) -> Result<Confirmation> {
    let mandatory = BasicPublishOptions { mandatory: true, immediate: false };
    let persistent = BasicProperties::default().with_delivery_mode(2);
    channel.basic_publish("".into(), queue.into(), mandatory, body, persistent).await?.await
}

#[test]
fn confirmed_messages_are_consumed_in_order() {
    with_lapin(async |channel| {
        for number in 0..20 {
            assert_eq!(publish(channel, "jobs", &[number]).await?, Confirmation::Ack(None));
        }

        let (sender, deliveries) = mpsc::channel();
        channel.basic_qos(1, Default::default()).await?;
        let (options, arguments) = Default::default();
        let consumer = channel.basic_consume("jobs".into(), "".into(), options, arguments).await?;
        consumer.set_delegate(move |delivery: DeliveryResult| {
            sender.send(delivery).ok();
            async {}
        });

        for number in 0..20 {
            let delivery = deliveries.recv_timeout(PATIENCE).unwrap()?.unwrap();
            assert_eq!(delivery.data, [number]);
            delivery.ack(Default::default()).await?;
        }
        Ok(())
    });
}

#[test]
fn nacked_message_comes_back_redelivered() {
    with_lapin(async |channel| {
        let body = vec![7; 500_000];
        publish(channel, "jobs", &body).await?;
        let first = channel.basic_get("jobs".into(), Default::default()).await?.unwrap();

        first.nack(BasicNackOptions { requeue: true, multiple: false }).await?;

        let second = channel.basic_get("jobs".into(), Default::default()).await?.unwrap();
        assert!(second.redelivered && second.data == body);
        Ok(())
    });
}

#[test]
fn confirm_carries_the_returned_message() {
    with_lapin(async |channel| {
        let returned = publish(channel, "nowhere", b"lost").await?.take_message().unwrap();
        assert_eq!((returned.reply_code, &returned.data[..]), (312, &b"lost"[..]));
        Ok(())
    });
}

#[test]
fn channel_error_surfaces_with_its_code() {
    with_lapin(async |channel| {
        let error = channel.queue_purge("missing".into(), Default::default()).await.unwrap_err();
        assert!(matches!(error.kind(), ErrorKind::ProtocolError(cause) if cause.get_id() == 404));
        Ok(())
    });
}
