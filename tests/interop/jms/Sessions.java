import jakarta.jms.Connection;
import jakarta.jms.InvalidClientIDException;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Session;
import java.util.List;

/** Acknowledgements, transactions and client ids. */
final class Sessions {
  // Qpid's own modes.
  private static final int NO_ACKNOWLEDGE = 100;
  private static final int INDIVIDUAL_ACKNOWLEDGE = 101;

  public static void automaticModesConsumeForGood(Fixture jms) throws JMSException {
    for (int mode : List.of(Session.AUTO_ACKNOWLEDGE, Session.DUPS_OK_ACKNOWLEDGE, NO_ACKNOWLEDGE)) {
      try (Connection connection = jms.connect()) {
        MessageConsumer consumer = connection.createSession(mode).createConsumer(jms.queue);
        jms.expectNoMore(consumer, jms.queue);
        jms.send(jms.queue, "mode " + mode);
        Fixture.expect(consumer, "mode " + mode);
      }
    }
    jms.expectNoMore(jms.session().createConsumer(jms.queue), jms.queue);
  }

  public static void whatIsNotAcknowledgedComesBackCounted(Fixture jms) throws JMSException {
    jms.send(jms.queue, "acknowledged", "seen");
    for (int count = 1; count <= 3; count++) {
      try (Connection connection = jms.connect()) {
        MessageConsumer consumer = connection.createSession(Session.CLIENT_ACKNOWLEDGE).createConsumer(jms.queue);
        if (count == 1) {
          Fixture.expect(consumer, "acknowledged").acknowledge();
        }
        expectDelivery(count, Fixture.expect(consumer, "seen"));
      }
    }
  }

  @Stories.NotOnActiveMq("it counts a message that was only prefetched as delivered")
  public static void whatWasOnlyPrefetchedIsNotRedelivered(Fixture jms) throws JMSException {
    jms.send(jms.queue, "1", "2", "3");
    try (Connection connection = jms.connect()) {
      Session session = connection.createSession();
      try (MessageConsumer consumer = session.createConsumer(jms.queue)) {
        Fixture.expect(consumer, "1");
      }
      expectDelivery(1, Fixture.expect(session.createConsumer(jms.queue), "2"));
    }

    expectDelivery(1, Fixture.expect(jms.session().createConsumer(jms.queue), "3"));
  }

  public static void individualModeAcknowledgesOneMessage(Fixture jms) throws JMSException {
    jms.send(jms.queue, "1", "2", "3");
    try (Connection connection = jms.connect()) {
      MessageConsumer consumer = connection.createSession(INDIVIDUAL_ACKNOWLEDGE).createConsumer(jms.queue);
      Fixture.expect(consumer, "1", "2").acknowledge();
    }

    Fixture.expect(jms.session().createConsumer(jms.queue), "1", "3");
  }

  public static void recoverDeliversAgain(Fixture jms) throws JMSException {
    jms.send(jms.queue, "1", "2");
    Session session = jms.connect().createSession(Session.CLIENT_ACKNOWLEDGE);
    MessageConsumer consumer = session.createConsumer(jms.queue);
    Fixture.expect(consumer, "1", "2");

    session.recover();

    expectDelivery(2, Fixture.expect(consumer, "1", "2"));
  }

  public static void sendsShowOnlyOnceCommitted(Fixture jms) throws JMSException {
    MessageConsumer fromQueue = jms.session().createConsumer(jms.queue);
    MessageConsumer fromTopic = jms.session().createConsumer(jms.topic);
    Session session = jms.connect().createSession(Session.SESSION_TRANSACTED);
    MessageProducer producer = session.createProducer(null);
    producer.send(jms.queue, session.createTextMessage("rolled back"));
    session.rollback();
    producer.send(jms.queue, session.createTextMessage("committed"));
    producer.send(jms.topic, session.createTextMessage("committed"));
    jms.expectNoMore(fromQueue, jms.queue);

    session.commit();

    Fixture.expect(fromQueue, "committed");
    Fixture.expect(fromTopic, "committed");
  }

  public static void rollbackRedeliversInOrderAndCommitConsumes(Fixture jms) throws JMSException {
    jms.send(jms.queue, "1", "2", "3");
    try (Connection connection = jms.connect()) {
      Session session = connection.createSession(Session.SESSION_TRANSACTED);
      MessageConsumer consumer = session.createConsumer(jms.queue);
      for (int count = 1; count <= 2; count++) {
        expectDelivery(count, Fixture.expect(consumer, "1", "2"));
        session.rollback();
      }
      Fixture.expect(consumer, "1", "2");
      session.commit();
      Fixture.expect(consumer, "3");
    }

    Message uncommitted = Fixture.expect(jms.session().createConsumer(jms.queue), "3");
    Fixture.same(true, uncommitted.getJMSRedelivered());
  }

  public static void transactionOutlivesItsConsumer(Fixture jms) throws JMSException {
    jms.send(jms.queue, "1", "2");
    Session session = jms.connect().createSession(Session.SESSION_TRANSACTED);
    try (MessageConsumer consumer = session.createConsumer(jms.queue)) {
      Fixture.expect(consumer, "1");
    }

    session.commit();

    Fixture.expect(jms.session().createConsumer(jms.queue), "2");
  }

  public static void clientIdBelongsToOneConnectionAtATime(Fixture jms) throws Exception {
    Connection first = jms.connect(jms.clientId());

    Fixture.refused(InvalidClientIDException.class, () -> jms.connect(jms.clientId()));
    first.close();

    Fixture.same(jms.name, jms.connect(jms.clientId()).getClientID());
  }

  private static void expectDelivery(int count, Message message) throws JMSException {
    Fixture.same(count, message.getIntProperty("JMSXDeliveryCount"));
    Fixture.same(count > 1, message.getJMSRedelivered());
  }
}
