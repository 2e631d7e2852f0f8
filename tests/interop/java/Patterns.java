import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import com.rabbitmq.client.AMQP.BasicProperties;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.ConnectionFactory;
import com.rabbitmq.client.Delivery;
import com.rabbitmq.client.GetResponse;
import com.rabbitmq.client.MessageProperties;
import com.rabbitmq.client.Return;
import java.io.IOException;
import java.math.BigDecimal;
import java.util.ArrayList;
import java.util.Date;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.UUID;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;

/** Takes the Java client through the seven messaging patterns against the broker at AMQP_URL. */
final class Patterns {
  private static final long PATIENCE_MILLIS = 30_000;
  private static final boolean AUTO_ACK = true;
  private static final boolean MANUAL_ACK = false;
  private static final BasicProperties PERSISTENT = MessageProperties.PERSISTENT_BASIC;

  private final List<Connection> connections = new ArrayList<>();

  private interface Pattern {
    void run(Patterns patterns) throws Exception;
  }

  public static void main(String[] arguments) throws Exception {
    run("hello world", Patterns::helloWorld);
    run("work queue", Patterns::workQueue);
    run("publish/subscribe", Patterns::publishSubscribe);
    run("routing", Patterns::routing);
    run("topics", Patterns::topics);
    run("RPC", Patterns::rpc);
    run("publisher confirms", Patterns::publisherConfirms);
  }

  private static void run(String name, Pattern pattern) throws Exception {
    var patterns = new Patterns();
    try {
      pattern.run(patterns);
    } finally {
      // An open connection's threads would keep a failed run from exiting.
      patterns.connections.forEach(Connection::abort);
    }
    System.out.println("ok " + name);
  }

  private void helloWorld() throws Exception {
    Channel sender = open();
    Channel receiver = open();
    String queue = privateQueue(receiver);
    Map<String, Object> headers =
        Map.of("count", 3L, "price", new BigDecimal("1.25"), "at", new Date(0), "on", List.of(true));

    var properties = new BasicProperties.Builder().headers(headers).build();
    sender.basicPublish("", queue, properties, bytes("Hello, hare!"));

    Delivery message = next(consume(receiver, queue, AUTO_ACK));
    assertEquals("Hello, hare!", text(message.getBody()));
    assertEquals(headers, message.getProperties().getHeaders());
  }

  private void workQueue() throws Exception {
    Channel manager = open();
    Channel slow = open();
    Channel quick = open();
    String queue = durableQueue(manager);
    for (String job : List.of("dig", "sow", "water")) {
      manager.basicPublish("", queue, PERSISTENT, bytes(job));
    }
    slow.basicQos(1);
    quick.basicQos(1);

    assertEquals("dig", text(next(consume(slow, queue, MANUAL_ACK)).getBody()));
    BlockingQueue<Delivery> jobs = consume(quick, queue, MANUAL_ACK);
    assertEquals("sow", work(quick, next(jobs)));
    assertEquals("water", work(quick, next(jobs)));

    slow.close();
    assertEquals("dig (again)", work(quick, next(jobs)));
    quick.close();
    assertEquals(0, manager.queueDelete(queue).getMessageCount());
  }

  private static String work(Channel worker, Delivery job) throws IOException {
    worker.basicAck(job.getEnvelope().getDeliveryTag(), false);
    return text(job.getBody()) + (job.getEnvelope().isRedeliver() ? " (again)" : "");
  }

  private void publishSubscribe() throws Exception {
    var forecasts = List.of("frost", "thaw");
    var bindings = List.of(List.of(""), List.of(""));
    assertEquals(List.of(forecasts, forecasts), route("fanout", bindings, forecasts));
  }

  private void routing() throws Exception {
    var bindings = List.of(List.of("apple"), List.of("apple", "pear"));
    assertEquals(bindings, route("direct", bindings, List.of("apple", "nettle", "pear")));
  }

  private void topics() throws Exception {
    var keys = List.of("barn.heat", "barn.loft.heat", "field.heat", "field.rain", "barn");
    assertEquals(
        List.of(
            List.of("barn.heat", "barn.loft.heat", "barn"),
            List.of("barn.heat", "field.heat", "field.rain")),
        route("topic", List.of(List.of("barn.#"), List.of("*.heat", "field.*")), keys));
  }

  private void rpc() throws Exception {
    Channel server = open();
    Channel client = open();
    String queue = privateQueue(server);
    BlockingQueue<Delivery> requests = consume(server, queue, AUTO_ACK);

    for (String replyTo : List.of(privateQueue(client), "amq.rabbitmq.reply-to")) {
      BlockingQueue<Delivery> replies = consume(client, replyTo, AUTO_ACK);
      String id = uniqueName();
      var properties = new BasicProperties.Builder().replyTo(replyTo).correlationId(id).build();
      client.basicPublish("", queue, properties, bytes("hare"));

      answer(server, next(requests));

      Delivery reply = next(replies);
      assertEquals("HARE", text(reply.getBody()));
      assertEquals(id, reply.getProperties().getCorrelationId());
    }
  }

  private static void answer(Channel server, Delivery request) throws IOException {
    BasicProperties asked = request.getProperties();
    var properties = new BasicProperties.Builder().correlationId(asked.getCorrelationId()).build();
    String answer = text(request.getBody()).toUpperCase(Locale.ROOT);
    server.basicPublish("", asked.getReplyTo(), properties, bytes(answer));
  }

  private void publisherConfirms() throws Exception {
    final int orders = 1000;
    Channel publisher = open();
    String queue = durableQueue(publisher);
    publisher.confirmSelect();

    for (int order = 0; order < orders; order++) {
      publisher.basicPublish("", queue, PERSISTENT, bytes("order " + order));
    }
    publisher.waitForConfirmsOrDie(PATIENCE_MILLIS);
    assertEquals(orders, publisher.queueDelete(queue).getMessageCount());

    final boolean mandatory = true;
    var returns = new LinkedBlockingQueue<Return>();
    publisher.addReturnListener(returns::add);
    publisher.basicPublish("", queue, mandatory, PERSISTENT, bytes("too late"));
    publisher.waitForConfirmsOrDie(PATIENCE_MILLIS);
    assertEquals(312, next(returns).getReplyCode());
  }

  /** Binds a queue with each list of keys, publishes the keys, and returns what each queue got. */
  private List<List<String>> route(String type, List<List<String>> bindings, List<String> keys)
      throws Exception {
    Channel publisher = open();
    Channel subscriber = open();
    String exchange = uniqueName();
    publisher.exchangeDeclare(exchange, type, /* durable= */ false, /* autoDelete= */ true, null);
    var queues = new ArrayList<String>();
    for (List<String> bindingKeys : bindings) {
      String queue = privateQueue(subscriber);
      for (String key : bindingKeys) {
        subscriber.queueBind(queue, exchange, key);
      }
      queues.add(queue);
    }

    publisher.confirmSelect();
    for (String key : keys) {
      publisher.basicPublish(exchange, key, null, bytes(key));
    }
    publisher.waitForConfirmsOrDie(PATIENCE_MILLIS);

    var received = new ArrayList<List<String>>();
    for (String queue : queues) {
      received.add(drain(subscriber, queue));
    }
    return received;
  }

  /** Opens a channel on a connection of its own. */
  private Channel open() throws Exception {
    var factory = new ConnectionFactory();
    factory.setUri(System.getenv("AMQP_URL"));
    // Reconnecting would hide a connection that the broker had wrongly closed.
    factory.setAutomaticRecoveryEnabled(false);
    Connection connection = factory.newConnection();
    connections.add(connection);
    return connection.createChannel();
  }

  private static String privateQueue(Channel channel) throws IOException {
    return channel.queueDeclare().getQueue();
  }

  private static String durableQueue(Channel channel) throws IOException {
    return channel.queueDeclare(uniqueName(), /* durable= */ true, false, false, null).getQueue();
  }

  private static BlockingQueue<Delivery> consume(Channel channel, String queue, boolean autoAck)
      throws IOException {
    var deliveries = new LinkedBlockingQueue<Delivery>();
    channel.basicConsume(queue, autoAck, (tag, delivery) -> deliveries.add(delivery), tag -> {});
    return deliveries;
  }

  private static List<String> drain(Channel channel, String queue) throws IOException {
    var bodies = new ArrayList<String>();
    for (GetResponse message; (message = channel.basicGet(queue, AUTO_ACK)) != null; ) {
      bodies.add(text(message.getBody()));
    }
    return bodies;
  }

  private static <T> T next(BlockingQueue<T> events) throws InterruptedException {
    return Objects.requireNonNull(events.poll(PATIENCE_MILLIS, MILLISECONDS), "nothing arrived");
  }

  private static String uniqueName() {
    return UUID.randomUUID().toString();
  }

  private static byte[] bytes(String text) {
    return text.getBytes(UTF_8);
  }

  private static String text(byte[] bytes) {
    return new String(bytes, UTF_8);
  }

  private static <T> void assertEquals(T expected, T actual) {
    if (!expected.equals(actual)) {
      throw new AssertionError("expected " + expected + ", got " + actual);
    }
  }
}
