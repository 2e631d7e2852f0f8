import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Comparator;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.region.policy.PolicyEntry;
import org.apache.activemq.broker.region.policy.PolicyMap;

/** Runs a command with AMQP_URL naming a fresh ActiveMQ on loopback. */
final class WithActiveMq {
  public static void main(String[] command) throws Exception {
    var policy = new PolicyEntry();
    policy.setPrioritizedMessages(true);
    var policies = new PolicyMap();
    policies.setDefaultEntry(policy);

    Path data = Files.createTempDirectory("activemq");
    var broker = new BrokerService();
    broker.setDataDirectoryFile(data.toFile());
    broker.setDestinationPolicy(policies);
    broker.setSchedulerSupport(true);
    broker.setUseJmx(false);
    var connector = broker.addConnector("amqp://127.0.0.1:0?transport.transformer=jms");
    broker.start();

    var process = new ProcessBuilder(command).inheritIO();
    int port = connector.getConnectUri().getPort();
    process.environment().put("AMQP_URL", "amqp://guest:guest@127.0.0.1:" + port + "/%2F");
    process.environment().put("JMS_BROKER", "activemq");
    int status = process.start().waitFor();

    broker.stop();
    try (var files = Files.walk(data)) {
      files.sorted(Comparator.reverseOrder()).forEach(file -> file.toFile().delete());
    }
    System.exit(status);
  }
}
