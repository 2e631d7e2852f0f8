import jakarta.jms.Connection;
import jakarta.jms.InvalidDestinationException;
import jakarta.jms.JMSException;
import jakarta.jms.MessageConsumer;
import jakarta.jms.Session;
import java.util.List;

/** Publish and subscribe, with each kind of subscription. */
final class Topics {
  private static final String NO_SHARING = "it has no shared subscriptions";

  public static void eachSubscriberGetsWhatComesAfterItJoins(Fixture jms) throws JMSException {
    jms.send(jms.topic, "unheard");
    MessageConsumer first = jms.session().createConsumer(jms.topic);
    jms.send(jms.topic, "1");
    MessageConsumer second = jms.session().createConsumer(jms.topic);
    jms.send(jms.topic, "2");

    Fixture.expect(first, "1", "2");
    Fixture.expect(second, "2");
  }

  public static void wildcardsMatchWords(Fixture jms) throws JMSException {
    Session session = jms.session();
    MessageConsumer one = session.createConsumer(session.createTopic(jms.name + ".*"));
    MessageConsumer any = session.createConsumer(session.createTopic(jms.name + ".>"));
    jms.send(session.createTopic(jms.name + ".eu.paris"), "deep");
    jms.send(session.createTopic(jms.name + ".eu"), "shallow");

    Fixture.expect(one, "shallow");
    Fixture.expect(any, "deep", "shallow");
  }

  public static void selectorFiltersASubscription(Fixture jms) throws JMSException {
    MessageConsumer consumer = jms.session().createConsumer(jms.topic, "size BETWEEN 2 AND 3");
    for (int size : List.of(1, 2, 4, 3)) {
      sendSize(jms, size);
    }

    Fixture.expect(consumer, "2", "3");
  }

  public static void noLocalLeavesOutTheConnectionsOwn(Fixture jms) throws JMSException {
    Session session = jms.session();
    MessageConsumer others = session.createConsumer(jms.topic, null, true);
    MessageConsumer all = session.createConsumer(jms.topic);
    session.createProducer(jms.topic).send(session.createTextMessage("own"));
    jms.send(jms.topic, "foreign");

    Fixture.expect(others, "foreign");
    Fixture.expect(all, "own", "foreign");
  }

  public static void durableSubscriptionCollectsUntilUnsubscribed(Fixture jms) throws Exception {
    try (Connection connection = jms.connect(jms.clientId())) {
      connection.createSession().createDurableConsumer(jms.topic, "news");
    }
    jms.send(jms.topic, "while away");
    Session session = jms.session(jms.clientId());
    try (MessageConsumer consumer = session.createDurableConsumer(jms.topic, "news")) {
      Fixture.expect(consumer, "while away");
    }
    jms.send(jms.topic, "never read");

    session.unsubscribe("news");

    Fixture.refused(InvalidDestinationException.class, () -> session.unsubscribe("news"));
    jms.expectNoMore(session.createDurableConsumer(jms.topic, "news"), jms.topic);
  }

  public static void durableSubscriptionStartsAfreshWithANewSelector(Fixture jms) throws JMSException {
    Session session = jms.session(jms.clientId());
    session.createDurableConsumer(jms.topic, "news", "size > 1", false).close();
    sendSize(jms, 1);
    sendSize(jms, 2);
    try (MessageConsumer same = session.createDurableConsumer(jms.topic, "news", "size > 1", false)) {
      Fixture.expect(same, "2");
    }
    sendSize(jms, 3);

    MessageConsumer changed = session.createDurableConsumer(jms.topic, "news", "size > 2", false);
    sendSize(jms, 4);

    Fixture.expect(changed, "4");
  }

  public static void clientsHaveSubscriptionsOfTheirOwn(Fixture jms) throws JMSException {
    MessageConsumer first = jms.session(jms.clientId()).createDurableConsumer(jms.topic, "a.b");
    MessageConsumer second = jms.session(jms.clientId() + ".a").createDurableConsumer(jms.topic, "b");
    jms.send(jms.topic, "both");

    Fixture.expect(first, "both");
    Fixture.expect(second, "both");
  }

  @Stories.NotOnActiveMq(NO_SHARING)
  public static void sharedSubscriptionSplitsItsMessagesAndEndsWithItsLastConsumer(Fixture jms)
      throws JMSException {
    Session session = jms.session(Fixture.NO_PREFETCH);
    try (MessageConsumer first = session.createSharedConsumer(jms.topic, jms.name);
        MessageConsumer second = jms.session(Fixture.NO_PREFETCH).createSharedConsumer(jms.topic, jms.name)) {
      jms.send(jms.topic, "1", "2", "never read");
      Fixture.expect(first, "1");
      Fixture.expect(second, "2");
    }

    jms.expectNoMore(session.createSharedConsumer(jms.topic, jms.name), jms.topic);
  }

  @Stories.NotOnActiveMq(NO_SHARING)
  public static void sharedDurableSubscriptionOutlivesItsConsumers(Fixture jms) throws Exception {
    Session session = jms.session(Fixture.NO_PREFETCH);
    Session other = jms.session(Fixture.NO_PREFETCH);
    session.createSharedDurableConsumer(jms.topic, jms.name).close();
    jms.send(jms.topic, "1", "2", "never read");
    try (MessageConsumer first = session.createSharedDurableConsumer(jms.topic, jms.name)) {
      try (MessageConsumer second = other.createSharedDurableConsumer(jms.topic, jms.name)) {
        Fixture.expect(first, "1");
        Fixture.expect(second, "2");
      }
      Fixture.refused(JMSException.class, () -> other.unsubscribe(jms.name));
      Fixture.refused(JMSException.class, () -> other.createSharedDurableConsumer(jms.topic, jms.name, "a = 1"));
    }

    other.unsubscribe(jms.name);

    jms.expectNoMore(session.createSharedDurableConsumer(jms.topic, jms.name), jms.topic);
  }

  private static void sendSize(Fixture jms, int size) throws JMSException {
    jms.send(jms.topic, Integer.toString(size), message -> message.setIntProperty("size", size));
  }
}
