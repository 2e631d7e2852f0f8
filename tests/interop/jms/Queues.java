import jakarta.jms.Connection;
import jakarta.jms.DeliveryMode;
import jakarta.jms.Destination;
import jakarta.jms.InvalidDestinationException;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.QueueBrowser;
import jakarta.jms.Session;
import jakarta.jms.TemporaryQueue;
import jakarta.jms.Topic;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Enumeration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;
import java.util.stream.IntStream;
import org.apache.qpid.jms.JmsTemporaryQueue;
import org.apache.qpid.jms.JmsTemporaryTopic;

/** Point to point: consumers, selectors, browsers, groups and temporary queues. */
final class Queues {
  public static void manyMessagesArriveOnceAndInOrder(Fixture jms) throws JMSException {
    String[] texts = IntStream.range(0, 10_000).mapToObj(Integer::toString).toArray(String[]::new);
    Session session = jms.session();
    MessageConsumer consumer = session.createConsumer(jms.queue);
    MessageProducer producer = session.createProducer(jms.queue);
    producer.setDeliveryMode(DeliveryMode.NON_PERSISTENT);
    for (String text : texts) {
      producer.send(session.createTextMessage(text));
    }

    Fixture.expect(consumer, texts);
    Fixture.same(null, consumer.receiveNoWait());
  }

  public static void anonymousProducerReachesQueuesAndTopics(Fixture jms) throws JMSException {
    Session session = jms.session();
    MessageConsumer subscriber = session.createConsumer(jms.topic);
    MessageProducer producer = session.createProducer(null);
    producer.send(jms.queue, session.createTextMessage("for the queue"));
    producer.send(jms.topic, session.createTextMessage("for the topic"));

    Fixture.expect(subscriber, "for the topic");
    Fixture.expect(session.createConsumer(jms.queue), "for the queue");
  }

  public static void consumersWithoutPrefetchTakeOnlyWhatTheyAskFor(Fixture jms) throws JMSException {
    MessageConsumer first = jms.session(Fixture.NO_PREFETCH).createConsumer(jms.queue);
    MessageConsumer second = jms.session(Fixture.NO_PREFETCH).createConsumer(jms.queue);
    Fixture.same(null, first.receiveNoWait());
    Fixture.same(null, second.receive(10));
    jms.send(jms.queue, "1", "2", "3");

    Fixture.expect(second, "1");
    Fixture.expect(first, "2");
    Fixture.expect(second, "3");
  }

  public static void selectorsTakeTheirOwnAndLeaveTheRest(Fixture jms) throws JMSException {
    for (int weight = 1; weight <= 6; weight++) {
      int own = weight;
      jms.send(
          jms.queue,
          "w" + weight,
          message -> {
            message.setIntProperty("weight", own);
            message.setStringProperty("colour", own % 2 == 0 ? "blue" : "red");
            message.setJMSType(own == 5 ? "lorry" : "car");
            message.setJMSCorrelationID("order-" + own);
          });
    }
    Session session = jms.session();

    Fixture.expect(session.createConsumer(jms.queue, "colour LIKE 'b%' AND weight * 2 > 5"), "w4", "w6");
    Fixture.expect(session.createConsumer(jms.queue, "JMSType IN ('lorry') AND JMSPriority = 4"), "w5");
    Fixture.expect(session.createConsumer(jms.queue, "JMSCorrelationID = 'order-2'"), "w2");
    MessageConsumer rest = session.createConsumer(jms.queue);
    Fixture.expect(rest, "w1", "w3");
    jms.expectNoMore(rest, jms.queue);
  }

  public static void brokerRefusesABadSelector(Fixture jms) throws Exception {
    Session session = jms.session("jms.validateSelector=false");

    Fixture.refused(JMSException.class, () -> session.createConsumer(jms.queue, "colour = "));

    jms.expectNoMore(session.createConsumer(jms.queue), jms.queue);
  }

  public static void browserSeesAllAndTakesNothing(Fixture jms) throws JMSException {
    for (String text : List.of("a", "b", "c")) {
      jms.send(jms.queue, text, message -> message.setStringProperty("letter", text));
    }
    Session session = jms.session("jms.prefetchPolicy.queueBrowserPrefetch=2");

    Fixture.same(List.of("a", "b", "c"), browse(session.createBrowser(jms.queue)));
    Fixture.same(List.of("a", "c"), browse(session.createBrowser(jms.queue, "letter <> 'b'")));
    Fixture.expect(session.createConsumer(jms.queue), "a", "b", "c");
  }

  public static void groupStaysWithOneConsumerInOrder(Fixture jms) throws Exception {
    record Delivery(int consumer, String text) {}
    var deliveries = new LinkedBlockingQueue<Delivery>();
    for (int consumer : List.of(0, 1)) {
      Session session = jms.connect().createSession(Session.CLIENT_ACKNOWLEDGE);
      session
          .createConsumer(jms.queue)
          .setMessageListener(message -> deliveries.add(new Delivery(consumer, textOf(message))));
    }
    List<String> texts = List.of("a1", "a2", "b1", "a3", "b2", "b3", "b4", "a4");
    for (String text : texts) {
      jms.send(jms.queue, text, message -> message.setStringProperty("JMSXGroupID", text.substring(0, 1)));
    }

    Map<String, String> seen = new HashMap<>();
    for (int count = 0; count < texts.size(); count++) {
      Delivery next = Objects.requireNonNull(deliveries.poll(Fixture.PATIENCE_MILLIS, TimeUnit.MILLISECONDS));
      seen.merge(next.consumer() + next.text().substring(0, 1), next.text().substring(1), String::concat);
    }
    Fixture.same(List.of("1234", "1234"), List.copyOf(seen.values()));
  }

  public static void replyComesBackThroughATemporaryDestination(Fixture jms) throws JMSException {
    Session client = jms.session();
    Session server = jms.session();
    MessageConsumer requests = server.createConsumer(jms.queue);
    for (Destination replies : List.of(client.createTemporaryQueue(), client.createTemporaryTopic())) {
      MessageConsumer consumer = client.createConsumer(replies);
      jms.send(jms.queue, "ping", message -> message.setJMSReplyTo(replies));

      Message request = Fixture.expect(requests, "ping");
      Message reply = server.createTextMessage("pong");
      reply.setJMSCorrelationID(request.getJMSMessageID());
      server.createProducer(null).send(request.getJMSReplyTo(), reply);

      Fixture.same(request.getJMSMessageID(), Fixture.expect(consumer, "pong").getJMSCorrelationID());
    }
  }

  @Stories.NotOnActiveMq("it reports a temporary queue that is gone as an internal error")
  public static void temporaryDestinationGoesWithItsConnection(Fixture jms) throws Exception {
    Connection owner = jms.connect();
    Session session = owner.createSession();
    TemporaryQueue deleted = session.createTemporaryQueue();
    List<Destination> all = List.of(deleted, session.createTemporaryQueue(), session.createTemporaryTopic());
    deleted.delete();
    jms.send(all.get(1), "still there");
    owner.close();

    Session other = jms.session();
    for (Destination gone : all) {
      Destination copy = copyOf(gone);
      Fixture.refused(InvalidDestinationException.class, () -> other.createProducer(copy));
      Fixture.refused(
          InvalidDestinationException.class, () -> other.createProducer(null).send(copy, other.createMessage()));
    }
  }

  /** As another client would know it, without the flag by which Qpid would refuse it itself. */
  private static Destination copyOf(Destination temporary) throws JMSException {
    return temporary instanceof TemporaryQueue queue
        ? new JmsTemporaryQueue(queue.getQueueName())
        : new JmsTemporaryTopic(((Topic) temporary).getTopicName());
  }

  private static List<String> browse(QueueBrowser browser) throws JMSException {
    try (browser) {
      List<String> texts = new ArrayList<>();
      for (Object message : Collections.list((Enumeration<?>) browser.getEnumeration())) {
        texts.add(Fixture.text((Message) message));
      }
      return texts;
    }
  }

  private static String textOf(Message message) {
    try {
      return Fixture.text(message);
    } catch (JMSException failure) {
      throw new AssertionError(failure);
    }
  }
}
