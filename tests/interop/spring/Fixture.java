import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.net.URI;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.Objects;
import java.util.UUID;
import java.util.concurrent.BlockingQueue;
import java.util.function.Consumer;
import java.util.function.UnaryOperator;
import org.springframework.amqp.core.Message;
import org.springframework.amqp.core.MessageListener;
import org.springframework.amqp.core.Queue;
import org.springframework.amqp.core.QueueBuilder;
import org.springframework.amqp.rabbit.connection.CachingConnectionFactory;
import org.springframework.amqp.rabbit.core.RabbitAdmin;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.amqp.rabbit.listener.AbstractMessageListenerContainer;
import org.springframework.amqp.rabbit.listener.SimpleMessageListenerContainer;

/** One story's connection to the broker at AMQP_URL, and whatever must be undone after it. */
final class Fixture implements AutoCloseable {
  static final long PATIENCE_MILLIS = 30_000;

  final CachingConnectionFactory factory = connectionFactory();
  final RabbitAdmin admin = new RabbitAdmin(factory);
  final RabbitTemplate template = new RabbitTemplate(factory);

  private final Deque<Runnable> undo = new ArrayDeque<>();

  Fixture() {
    template.setReplyTimeout(PATIENCE_MILLIS);
  }

  static CachingConnectionFactory connectionFactory() {
    String url = System.getenv().getOrDefault("AMQP_URL", "amqp://guest:guest@127.0.0.1:5672/%2F");
    return new CachingConnectionFactory(URI.create(url));
  }

  /** Declares a durable queue with a name of its own. */
  String queue(UnaryOperator<QueueBuilder> options) {
    Queue queue = options.apply(QueueBuilder.durable("spring-" + UUID.randomUUID())).build();
    admin.declareQueue(queue);
    undo.push(() -> admin.deleteQueue(queue.getName()));
    return queue.getName();
  }

  String queue() {
    return queue(options -> options);
  }

  /** Starts the usual kind of container, with whatever {@code options} sets. */
  SimpleMessageListenerContainer listen(
      String queue, Consumer<SimpleMessageListenerContainer> options, MessageListener listener) {
    var container = new SimpleMessageListenerContainer(factory);
    // Stopping takes as long as this.
    container.setReceiveTimeout(100);
    options.accept(container);
    start(container, queue, listener);
    return container;
  }

  void start(AbstractMessageListenerContainer container, String queue, MessageListener listener) {
    container.setQueueNames(queue);
    container.setMessageListener(listener);
    // The stories' listeners fail on purpose, and a handler of our own keeps that out of the log.
    container.setErrorHandler(error -> {});
    container.afterPropertiesSet();
    container.start();
    undo.push(container::destroy);
  }

  Message receive(String queue) {
    return Objects.requireNonNull(template.receive(queue, PATIENCE_MILLIS), "nothing arrived");
  }

  String text(Message message) {
    return (String) template.getMessageConverter().fromMessage(message);
  }

  static <T> T next(BlockingQueue<T> events) throws InterruptedException {
    return Objects.requireNonNull(events.poll(PATIENCE_MILLIS, MILLISECONDS), "nothing arrived");
  }

  static void assertEquals(Object expected, Object actual) {
    if (!Objects.equals(expected, actual)) {
      throw new AssertionError("expected " + expected + ", got " + actual);
    }
  }

  @Override
  public void close() {
    try {
      template.stop();
      undo.forEach(Runnable::run);
    } finally {
      factory.destroy();
    }
  }
}
