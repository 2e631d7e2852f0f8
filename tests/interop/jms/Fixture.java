import jakarta.jms.Connection;
import jakarta.jms.Destination;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import jakarta.jms.TextMessage;
import jakarta.jms.Topic;
import java.net.URI;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.UUID;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.apache.qpid.jms.JmsQueue;
import org.apache.qpid.jms.JmsTopic;

/** One story's connections to the broker at AMQP_URL, and a queue and a topic of its own. */
final class Fixture implements AutoCloseable {
  static final long PATIENCE_MILLIS = 30_000;
  /** A consumer then holds only what it has asked for. */
  static final String NO_PREFETCH = "jms.prefetchPolicy.all=0";

  private static final URI BROKER = URI.create(System.getenv("AMQP_URL"));

  final String name = "jms-" + UUID.randomUUID();
  final Queue queue = new JmsQueue(name);
  final Topic topic = new JmsTopic(name);

  private final List<Connection> connections = new ArrayList<>();
  private Session sending;

  interface Action {
    void run() throws Exception;
  }

  interface Edit {
    void apply(Message message) throws JMSException;
  }

  /** A connection that has been started. Each option is one of Qpid's, as in a URI. */
  Connection connect(String... options) throws JMSException {
    String[] login = BROKER.getUserInfo().split(":", 2);
    String query = options.length == 0 ? "" : "?" + String.join("&", options);
    String uri = "amqp://" + BROKER.getHost() + ":" + BROKER.getPort() + query;
    Connection connection = new JmsConnectionFactory(uri).createConnection(login[0], login[1]);
    connections.add(connection);
    connection.start();
    return connection;
  }

  String clientId() {
    return "jms.clientID=" + name;
  }

  /** A session that acknowledges by itself, on a new connection. */
  Session session(String... options) throws JMSException {
    return connect(options).createSession();
  }

  void send(Destination to, String... texts) throws JMSException {
    for (String text : texts) {
      send(to, text, message -> {});
    }
  }

  /** Returns once the broker has the message. */
  void send(Destination to, String text, Edit edit) throws JMSException {
    sending = sending == null ? session() : sending;
    try (MessageProducer producer = sending.createProducer(to)) {
      Message message = sending.createTextMessage(text);
      edit.apply(message);
      producer.send(message);
    }
  }

  static Message next(MessageConsumer consumer) throws JMSException {
    return Objects.requireNonNull(consumer.receive(PATIENCE_MILLIS), "no message came");
  }

  static String text(Message message) throws JMSException {
    return ((TextMessage) message).getText();
  }

  /** Receives these texts in this order, and returns the last message. */
  static Message expect(MessageConsumer consumer, String... texts) throws JMSException {
    Message last = null;
    for (String expected : texts) {
      last = next(consumer);
      same(expected, text(last));
    }
    return last;
  }

  /** Proves that nothing is ahead of a message that is sent now. */
  void expectNoMore(MessageConsumer consumer, Destination from) throws JMSException {
    send(from, "the end");
    expect(consumer, "the end");
  }

  static void same(Object expected, Object actual) {
    if (!Objects.equals(expected, actual)) {
      throw new AssertionError("expected " + expected + " but got " + actual);
    }
  }

  static <T extends Exception> T refused(Class<T> type, Action action) throws Exception {
    try {
      action.run();
    } catch (Exception refusal) {
      if (type.isInstance(refusal)) {
        return type.cast(refusal);
      }
      throw refusal;
    }
    throw new AssertionError("expected a " + type.getSimpleName());
  }

  @Override
  public void close() throws JMSException {
    for (Connection connection : connections) {
      connection.close();
    }
  }
}
