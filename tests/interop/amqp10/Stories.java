import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.SECONDS;

import com.rabbitmq.client.amqp.AmqpException;
import com.rabbitmq.client.amqp.Connection;
import com.rabbitmq.client.amqp.Consumer;
import com.rabbitmq.client.amqp.ConsumerBuilder;
import com.rabbitmq.client.amqp.Environment;
import com.rabbitmq.client.amqp.Management;
import com.rabbitmq.client.amqp.Message;
import com.rabbitmq.client.amqp.Publisher;
import com.rabbitmq.client.amqp.Publisher.Status;
import com.rabbitmq.client.amqp.Resource;
import com.rabbitmq.client.amqp.impl.AmqpEnvironmentBuilder;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.UUID;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.function.UnaryOperator;

/** Takes RabbitMQ's AMQP 1.0 client through its features against the broker at AMQP_URL. */
final class Stories {
  private static final long PATIENCE_SECONDS = 30;

  private final Connection connection;
  private final Management management;
  /** With what an address must escape. */
  private final String name = "amqp10 \u00e9/" + UUID.randomUUID();

  private interface Story {
    void run(Stories stories) throws Exception;
  }

  private record Delivery(Consumer.Context context, Message message) {}

  private record Inbox(Consumer consumer, BlockingQueue<Delivery> deliveries) {
    Delivery expect(String body) throws InterruptedException {
      Delivery next = Objects.requireNonNull(deliveries.poll(PATIENCE_SECONDS, SECONDS), "nothing came");
      same(body, new String(next.message().body(), UTF_8));
      return next;
    }
  }

  private Stories(Connection connection) {
    this.connection = connection;
    this.management = connection.management();
  }

  public static void main(String[] arguments) throws Exception {
    try (Environment environment = new AmqpEnvironmentBuilder().build()) {
      run(environment, "queues", Stories::queues);
      run(environment, "exchanges and bindings", Stories::exchangesAndBindings);
      run(environment, "outcomes of a publish", Stories::outcomesOfAPublish);
      run(environment, "requeue and discard", Stories::requeueAndDiscard);
      run(environment, "pause", Stories::pause);
      run(environment, "consumer priority", Stories::consumerPriority);
      run(environment, "deleted queue", Stories::deletedQueue);
      run(environment, "stream", Stories::stream);
      run(environment, "request and reply", Stories::requestAndReply);
    }
  }

  private static void run(Environment environment, String title, Story story) throws Exception {
    try (Connection connection = environment.connectionBuilder().uri(System.getenv("AMQP_URL")).build()) {
      var stories = new Stories(connection);
      story.run(stories);
      stories.management.queueDelete(stories.name);
    }
    System.out.println("ok " + title);
  }

  private void queues() throws Exception {
    Management.QueueInfo declared = management.queue(name).quorum().deliveryLimit(5).queue().declare();
    same(List.of(name, Management.QueueType.QUORUM, true), List.of(declared.name(), declared.type(), declared.durable()));
    same(5, ((Number) declared.arguments().get("x-delivery-limit")).intValue());
    send("1", "2");

    same(2L, management.queueInfo(name).messageCount());
    refused(AmqpException.class, () -> management.queue(name).classic().queue().declare());
    same(2L, management.queuePurge(name).messageCount());
    management.queueDelete(name);
    refused(AmqpException.AmqpEntityDoesNotExistException.class, () -> management.queueInfo(name));
    refused(AmqpException.AmqpEntityDoesNotExistException.class, () -> connection.publisherBuilder().queue(name).build());
  }

  private void exchangesAndBindings() throws Exception {
    management.queue(name).exclusive(true).declare();
    management.exchange(name).type(Management.ExchangeType.HEADERS).declare();
    Map<String, Object> blue = Map.of("colour", "blue");
    management.binding().sourceExchange(name).destinationQueue(name).key("a b").arguments(blue).bind();
    Publisher publisher = connection.publisherBuilder().exchange(name).key("k/1").build();

    same(Status.RELEASED, publish(publisher, "red", message -> message.property("colour", "red")));
    same(Status.ACCEPTED, publish(publisher, "blue", message -> message.property("colour", "blue")));
    Message got = consume(builder -> builder).expect("blue").message();
    same(List.of(name, "k/1"), List.of(got.annotation("x-exchange"), got.annotation("x-routing-key")));

    management.unbind().sourceExchange(name).destinationQueue(name).key("a b").arguments(blue).unbind();
    same(Status.RELEASED, publish(publisher, "blue", message -> message.property("colour", "blue")));
    management.exchangeDelete(name);
  }

  private void outcomesOfAPublish() throws Exception {
    management.queue(name).maxLength(1).overflowStrategy(Management.OverflowStrategy.REJECT_PUBLISH).declare();
    Publisher relay = connection.publisherBuilder().build();

    same(Status.ACCEPTED, publish(relay, "fits", message -> message.toAddress().queue(name).message()));
    same(Status.REJECTED, publish(relay, "too many", message -> message.toAddress().queue(name).message()));
    same(Status.RELEASED, publish(relay, "lost", message -> message.toAddress().queue(name + "?").message()));
  }

  private void requeueAndDiscard() throws Exception {
    String morgue = management.queue().exclusive(true).declare().name();
    management.queue(name).deadLetterExchange("").deadLetterRoutingKey(morgue).quorum().queue().declare();
    send("job");
    Inbox jobs = consume(builder -> builder);

    jobs.expect("job").context().requeue();
    Delivery again = jobs.expect("job");
    same(false, again.message().firstAcquirer());
    again.context().discard();

    Message letter = consume(builder -> builder.queue(morgue)).expect("job").message();
    same("rejected", letter.annotation("x-first-death-reason"));
    Map<?, ?> death = (Map<?, ?>) ((Object[]) letter.annotation("x-opt-deaths"))[0];
    same(true, death.containsValue(name));
  }

  private void pause() throws Exception {
    management.queue(name).declare();
    Inbox inbox = consume(builder -> builder.initialCredits(2));
    inbox.consumer().pause();
    send("1", "2", "3");
    same(3L, management.queueInfo(name).messageCount());

    inbox.consumer().unpause();

    for (String body : List.of("1", "2", "3")) {
      inbox.expect(body).context().accept();
    }
  }

  private void consumerPriority() throws Exception {
    management.queue(name).declare();
    Inbox low = consume(builder -> builder.priority(1));
    Inbox high = consume(builder -> builder.priority(9));
    // The reply follows the consumers' first credit.
    management.queueInfo(name);
    send("1", "2");

    high.expect("1");
    high.expect("2");
    same(0, low.deliveries().size());
  }

  private void deletedQueue() throws Exception {
    management.queue(name).declare();
    var closed = new CompletableFuture<Throwable>();
    Resource.StateListener listener =
        context -> {
          if (context.currentState() == Resource.State.CLOSED) {
            closed.complete(context.failureCause());
          }
        };
    consume(builder -> builder.listeners(listener));

    management.queueDelete(name);

    same(AmqpException.AmqpEntityDoesNotExistException.class, closed.get(PATIENCE_SECONDS, SECONDS).getClass());
  }

  private void stream() throws Exception {
    management.queue(name).stream().queue().declare();
    Publisher publisher = connection.publisherBuilder().queue(name).build();
    for (String fruit : List.of("apple", "pear", "plum")) {
      publish(publisher, fruit, message -> message.annotation("x-stream-filter-value", fruit));
    }

    Message second = consume(builder -> builder.stream().offset(1).builder()).expect("pear").message();
    same(1L, second.annotation("x-stream-offset"));
    var first = ConsumerBuilder.StreamOffsetSpecification.FIRST;
    consume(builder -> builder.stream().offset(first).filterValues("apple").builder()).expect("apple");
  }

  private void requestAndReply() throws Exception {
    management.queue(name).declare();
    connection
        .responderBuilder()
        .requestQueue(name)
        .handler((context, request) -> context.message(("re: " + new String(request.body(), UTF_8)).getBytes(UTF_8)))
        .build();
    var requester = connection.requesterBuilder().requestAddress().queue(name).requester().build();

    Message reply = requester.publish(requester.message("ping".getBytes(UTF_8))).get(PATIENCE_SECONDS, SECONDS);

    same("re: ping", new String(reply.body(), UTF_8));
  }

  private void send(String... bodies) throws Exception {
    try (Publisher publisher = connection.publisherBuilder().queue(name).build()) {
      for (String body : bodies) {
        same(Status.ACCEPTED, publish(publisher, body, message -> message));
      }
    }
  }

  private static Status publish(Publisher publisher, String body, UnaryOperator<Message> edit) throws Exception {
    var status = new CompletableFuture<Status>();
    publisher.publish(edit.apply(publisher.message(body.getBytes(UTF_8))), context -> status.complete(context.status()));
    return status.get(PATIENCE_SECONDS, SECONDS);
  }

  private Inbox consume(UnaryOperator<ConsumerBuilder> options) {
    var deliveries = new LinkedBlockingQueue<Delivery>();
    ConsumerBuilder builder =
        connection.consumerBuilder().queue(name).messageHandler((context, message) -> deliveries.add(new Delivery(context, message)));
    return new Inbox(options.apply(builder).build(), deliveries);
  }

  private static void same(Object expected, Object actual) {
    if (!Objects.equals(expected, actual)) {
      throw new AssertionError("expected " + expected + " but got " + actual);
    }
  }

  private static void refused(Class<? extends AmqpException> type, Runnable action) {
    try {
      action.run();
    } catch (AmqpException refusal) {
      same(true, type.isInstance(refusal));
      return;
    }
    throw new AssertionError("expected a " + type.getSimpleName());
  }
}
