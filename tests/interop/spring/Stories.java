import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.util.HashSet;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.atomic.AtomicInteger;
import org.springframework.amqp.AmqpRejectAndDontRequeueException;
import org.springframework.amqp.core.AnonymousQueue;
import org.springframework.amqp.core.BindingBuilder;
import org.springframework.amqp.core.Message;
import org.springframework.amqp.core.MessageListener;
import org.springframework.amqp.core.QueueBuilder;
import org.springframework.amqp.core.TopicExchange;
import org.springframework.amqp.rabbit.AsyncRabbitTemplate;
import org.springframework.amqp.rabbit.config.RetryInterceptorBuilder;
import org.springframework.amqp.rabbit.connection.CachingConnectionFactory.ConfirmType;
import org.springframework.amqp.rabbit.connection.CorrelationData;
import org.springframework.amqp.rabbit.core.RabbitTemplate;
import org.springframework.amqp.rabbit.listener.DirectMessageListenerContainer;
import org.springframework.amqp.rabbit.listener.adapter.MessageListenerAdapter;
import org.springframework.amqp.rabbit.listener.adapter.ReplyingMessageListener;
import org.springframework.amqp.rabbit.retry.RejectAndDontRequeueRecoverer;

/** Takes Spring AMQP through listener containers, retry and request-reply. */
final class Stories {
  private interface Story {
    void run(Fixture it) throws Exception;
  }

  public static void main(String[] arguments) {
    try {
      run("simple container", Stories::simpleContainer);
      run("direct container", Stories::directContainer);
      run("container recovers from a deleted queue", Stories::deletedQueue);
      run("transacted container", Stories::transactedContainer);
      run("anonymous queue", Stories::anonymousQueue);
      run("retry in the listener", Stories::retryInTheListener);
      run("retry through a waiting queue", Stories::retryThroughAWaitingQueue);
      run("retry up to a delivery limit", Stories::retryUpToADeliveryLimit);
      run("request-reply", Stories::requestReply);
      run("confirms and returns", Stories::confirmsAndReturns);
    } catch (Exception | AssertionError error) {
      error.printStackTrace();
      System.exit(1);
    }
    // Idle threads in Spring's pools would keep the process alive for another minute.
    System.exit(0);
  }

  private static void run(String name, Story story) throws Exception {
    try (var fixture = new Fixture()) {
      story.run(fixture);
    }
    System.out.println("ok " + name);
  }

  private static void simpleContainer(Fixture it) throws Exception {
    String queue = it.queue();
    // A container that stops in the middle of a batch requeues it, so only acked jobs count.
    var acked = new LinkedBlockingQueue<String>();
    var batch = ThreadLocal.withInitial(LinkedBlockingQueue<String>::new);
    var container =
        it.listen(
            queue,
            options -> {
              options.setConcurrentConsumers(3);
              options.setBatchSize(5);
              options.setMessageAckListener((success, tag, cause) -> batch.get().drainTo(acked));
            },
            message -> batch.get().add(it.text(message)));

    var missing = new HashSet<String>();
    for (int number = 0; number < 200; number++) {
      missing.add("job " + number);
      it.template.convertAndSend(queue, "job " + number);
    }

    while (!missing.isEmpty()) {
      Fixture.assertEquals(true, missing.remove(Fixture.next(acked)));
    }
    container.stop();
    it.factory.resetConnection();
    Fixture.assertEquals(null, it.template.receive(queue));
  }

  private static void directContainer(Fixture it) throws Exception {
    String queue = it.queue(QueueBuilder::quorum);
    var seen = new LinkedBlockingQueue<String>();
    it.start(
        new DirectMessageListenerContainer(it.factory),
        queue,
        message -> seen.add(it.text(message)));

    var jobs = List.of("dig", "sow", "water");
    it.template.invoke(
        oneChannel -> {
          jobs.forEach(job -> oneChannel.convertAndSend(queue, job));
          return null;
        });

    for (String job : jobs) {
      Fixture.assertEquals(job, Fixture.next(seen));
    }
  }

  private static void deletedQueue(Fixture it) throws Exception {
    String queue = it.queue();
    var seen = new LinkedBlockingQueue<String>();
    it.listen(
        queue,
        options -> options.setFailedDeclarationRetryInterval(500),
        message -> seen.add(it.text(message)));

    it.admin.deleteQueue(queue);
    it.admin.declareQueue(QueueBuilder.durable(queue).build());
    it.template.convertAndSend(queue, "dig");

    Fixture.assertEquals("dig", Fixture.next(seen));
  }

  private static void transactedContainer(Fixture it) {
    String input = it.queue();
    String output = it.queue();
    it.template.convertAndSend(input, "dig");
    it.template.setChannelTransacted(true);

    it.listen(
        input,
        options -> options.setChannelTransacted(true),
        message -> {
          boolean again = Boolean.TRUE.equals(message.getMessageProperties().isRedelivered());
          it.template.convertAndSend(output, again ? "committed" : "rolled back");
          if (!again) {
            throw new IllegalStateException("the first attempt fails");
          }
        });

    Fixture.assertEquals("committed", it.text(it.receive(output)));
  }

  private static void anonymousQueue(Fixture it) throws Exception {
    var queue = new AnonymousQueue();
    var exchange = new TopicExchange("amq.topic");
    it.admin.declareQueue(queue);
    it.admin.declareBinding(BindingBuilder.bind(queue).to(exchange).with("spring.*"));
    var seen = new LinkedBlockingQueue<String>();
    it.listen(queue.getName(), options -> {}, message -> seen.add(it.text(message)));

    it.template.convertAndSend(exchange.getName(), "spring.news", "thaw");

    Fixture.assertEquals("thaw", Fixture.next(seen));
  }

  private static void retryInTheListener(Fixture it) {
    String morgue = it.queue();
    String queue = it.queue(options -> deadLettersTo(morgue, options));
    var attempts = new AtomicInteger();
    var retry =
        RetryInterceptorBuilder.stateless()
            .maxRetries(2)
            .backOffOptions(10, 2, 100)
            .recoverer(new RejectAndDontRequeueRecoverer())
            .build();
    it.listen(queue, options -> options.setAdviceChain(retry), failing(attempts));

    it.template.convertAndSend(queue, "poison");

    Fixture.assertEquals("rejected", lastDeath(it.receive(morgue)).get("reason"));
    Fixture.assertEquals(3, attempts.get());
  }

  private static void retryThroughAWaitingQueue(Fixture it) throws Exception {
    // Each queue names the other, so the second is reached through an exchange.
    String key = "spring-retry-" + System.nanoTime();
    String queue =
        it.queue(options -> options.deadLetterExchange("amq.direct").deadLetterRoutingKey(key));
    String waiting = it.queue(options -> deadLettersTo(queue, options).ttl(50));
    it.template.execute(channel -> channel.queueBind(waiting, "amq.direct", key));
    var retries = new LinkedBlockingQueue<Long>();
    it.listen(
        queue,
        options -> {},
        message -> {
          long count = message.getMessageProperties().getRetryCount();
          retries.add(count);
          if (count < 2) {
            throw new AmqpRejectAndDontRequeueException("not yet");
          }
        });

    it.template.convertAndSend(queue, "dig");

    for (long count = 0; count <= 2; count++) {
      Fixture.assertEquals(count, Fixture.next(retries));
    }
  }

  private static void retryUpToADeliveryLimit(Fixture it) {
    String morgue = it.queue();
    String queue = it.queue(options -> deadLettersTo(morgue, options).quorum().deliveryLimit(2));
    var attempts = new AtomicInteger();
    it.listen(queue, options -> {}, failing(attempts));

    it.template.convertAndSend(queue, "poison");

    Fixture.assertEquals("delivery_limit", lastDeath(it.receive(morgue)).get("reason"));
    Fixture.assertEquals(3, attempts.get());
  }

  private static void requestReply(Fixture it) throws Exception {
    String queue = it.queue();
    ReplyingMessageListener<String, String> shout = request -> request.toUpperCase(Locale.ROOT);
    it.listen(queue, options -> {}, new MessageListenerAdapter(shout));

    Fixture.assertEquals("DIRECT", it.template.convertSendAndReceive(queue, "direct"));
    // Where direct reply-to seems to be missing, the template falls back without a word.
    String echo = it.queue();
    it.listen(
        echo,
        options -> {},
        request -> {
          var properties = request.getMessageProperties();
          String address = properties.getReplyTo();
          it.template.send(address, new Message(address.getBytes(UTF_8), properties));
        });
    String address = (String) it.template.convertSendAndReceive(echo, "where am I?");
    Fixture.assertEquals(true, address.startsWith("amq.rabbitmq.reply-to."));

    var temporary = new RabbitTemplate(it.factory);
    temporary.setUseTemporaryReplyQueues(true);
    temporary.setReplyTimeout(Fixture.PATIENCE_MILLIS);
    Fixture.assertEquals("TEMPORARY", temporary.convertSendAndReceive(queue, "temporary"));

    var async = new AsyncRabbitTemplate(it.template);
    async.start();
    try {
      var first = async.<String>convertSendAndReceive(queue, "first");
      var second = async.<String>convertSendAndReceive(queue, "second");
      Fixture.assertEquals("SECOND", second.get(Fixture.PATIENCE_MILLIS, MILLISECONDS));
      Fixture.assertEquals("FIRST", first.get(Fixture.PATIENCE_MILLIS, MILLISECONDS));
    } finally {
      async.stop();
    }
  }

  private static void confirmsAndReturns(Fixture it) throws Exception {
    it.factory.setPublisherConfirmType(ConfirmType.CORRELATED);
    it.factory.setPublisherReturns(true);
    it.template.setMandatory(true);
    String queue =
        it.queue(options -> options.maxLength(1).overflow(QueueBuilder.Overflow.rejectPublish));

    Fixture.assertEquals("ack", outcome(it, queue));
    Fixture.assertEquals("nack", outcome(it, queue));
    Fixture.assertEquals("NO_ROUTE", outcome(it, queue + "-missing"));
  }

  private static String outcome(Fixture it, String queue) throws Exception {
    var sent = new CorrelationData();
    it.template.convertAndSend("", queue, "dig", sent);
    boolean acked = sent.getFuture().get(Fixture.PATIENCE_MILLIS, MILLISECONDS).ack();
    if (sent.getReturned() != null) {
      return sent.getReturned().getReplyText();
    }
    return acked ? "ack" : "nack";
  }

  private static QueueBuilder deadLettersTo(String queue, QueueBuilder options) {
    return options.deadLetterExchange("").deadLetterRoutingKey(queue);
  }

  private static MessageListener failing(AtomicInteger attempts) {
    return message -> {
      throw new IllegalStateException("attempt " + attempts.incrementAndGet() + " fails");
    };
  }

  private static Map<String, ?> lastDeath(Message letter) {
    return letter.getMessageProperties().getXDeathHeader().get(0);
  }
}
