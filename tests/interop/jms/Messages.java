import jakarta.jms.BytesMessage;
import jakarta.jms.DeliveryMode;
import jakarta.jms.JMSException;
import jakarta.jms.MapMessage;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.ObjectMessage;
import jakarta.jms.Session;
import jakarta.jms.StreamMessage;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Random;

/** What a message holds, and what its headers ask of the broker. */
final class Messages {
  public static void allFiveTypesComeBackAsTheyWent(Fixture jms) throws JMSException {
    Session session = jms.session();
    BytesMessage bytes = session.createBytesMessage();
    bytes.writeLong(42);
    MapMessage map = session.createMapMessage();
    map.setDouble("price", 9.5);
    StreamMessage stream = session.createStreamMessage();
    stream.writeInt(7);
    stream.writeString("seven");
    ObjectMessage object = session.createObjectMessage(new ArrayList<>(List.of(1, 2)));
    MessageProducer producer = session.createProducer(jms.queue);
    for (Message message : List.of(session.createTextMessage("\u00e9t\u00e9"), bytes, map, stream, object)) {
      producer.send(message);
    }

    MessageConsumer consumer = session.createConsumer(jms.queue);
    Fixture.expect(consumer, "\u00e9t\u00e9");
    Fixture.same(42L, ((BytesMessage) Fixture.next(consumer)).readLong());
    Fixture.same(9.5, ((MapMessage) Fixture.next(consumer)).getDouble("price"));
    stream = (StreamMessage) Fixture.next(consumer);
    Fixture.same(List.of(7, "seven"), List.of(stream.readObject(), stream.readObject()));
    Fixture.same(List.of(1, 2), ((ObjectMessage) Fixture.next(consumer)).getObject());
  }

  public static void headersAndPropertiesKeepTheirValuesAndTypes(Fixture jms) throws JMSException {
    Map<String, Object> properties =
        Map.of("z", true, "b", (byte) 1, "s", (short) 2, "i", 3, "l", 4L, "f", 5f, "d", 6d, "t", "7");
    Session session = jms.session();
    Message sent = session.createMessage();
    for (var property : properties.entrySet()) {
      sent.setObjectProperty(property.getKey(), property.getValue());
    }
    sent.setJMSType("order");
    sent.setJMSCorrelationID("mine");
    sent.setJMSReplyTo(jms.topic);
    session.createProducer(jms.queue).send(sent, DeliveryMode.PERSISTENT, 7, 600_000);

    Message got = Fixture.next(session.createConsumer(jms.queue));

    for (var property : properties.entrySet()) {
      Fixture.same(property.getValue(), got.getObjectProperty(property.getKey()));
    }
    Fixture.same(headers(sent), headers(got));
    Fixture.same(1, got.getIntProperty("JMSXDeliveryCount"));
  }

  public static void largeMessageTakesManyFrames(Fixture jms) throws JMSException {
    byte[] body = new byte[3 << 20];
    new Random(1).nextBytes(body);
    Session session = jms.session("amqp.maxFrameSize=16384");
    BytesMessage message = session.createBytesMessage();
    message.writeBytes(body);
    session.createProducer(jms.queue).send(message);

    byte[] got = Fixture.next(session.createConsumer(jms.queue)).getBody(byte[].class);

    Fixture.same(true, Arrays.equals(body, got));
  }

  public static void higherPriorityComesFirst(Fixture jms) throws JMSException {
    Session session = jms.session();
    MessageProducer producer = session.createProducer(jms.queue);
    for (int priority : new int[] {3, 4, 9, 0, 5}) {
      producer.send(session.createTextMessage("p" + priority), DeliveryMode.PERSISTENT, priority, 0);
    }

    Fixture.expect(session.createConsumer(jms.queue), "p9", "p5", "p4", "p3", "p0");
  }

  public static void brokerDropsWhatHasExpired(Fixture jms) throws Exception {
    Session session = jms.session("jms.localMessageExpiry=false");
    MessageProducer producer = session.createProducer(jms.queue);
    producer.send(session.createTextMessage("stale"), DeliveryMode.PERSISTENT, 4, 20);
    producer.send(session.createTextMessage("fresh"), DeliveryMode.PERSISTENT, 4, 600_000);
    Thread.sleep(100);

    Fixture.expect(session.createConsumer(jms.queue), "fresh");
  }

  public static void delayedMessageIsOvertakenAndNeverEarly(Fixture jms) throws JMSException {
    for (var destination : List.of(jms.queue, jms.topic)) {
      Session session = jms.session();
      MessageConsumer consumer = session.createConsumer(destination);
      MessageProducer producer = session.createProducer(destination);
      producer.setDeliveryDelay(600_000);
      producer.send(session.createTextMessage("much later"));
      producer.setDeliveryDelay(300);
      Message later = session.createTextMessage("later");
      producer.send(later);

      Fixture.expect(consumer, "later");

      // The broker's clock and ours are read a moment apart, and in whole milliseconds.
      Fixture.same(true, System.currentTimeMillis() + 20 >= later.getJMSDeliveryTime());
      jms.expectNoMore(consumer, destination);
    }
  }

  private static List<Object> headers(Message message) throws JMSException {
    return List.of(
        message.getJMSMessageID(),
        message.getJMSCorrelationID(),
        message.getJMSDestination(),
        message.getJMSReplyTo(),
        message.getJMSType(),
        message.getJMSPriority(),
        message.getJMSDeliveryMode(),
        message.getJMSTimestamp(),
        message.getJMSExpiration(),
        message.getJMSRedelivered());
  }
}
