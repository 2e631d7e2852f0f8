import java.lang.annotation.Retention;
import java.lang.annotation.RetentionPolicy;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Modifier;
import java.util.Arrays;
import java.util.Comparator;
import java.util.List;

/** Runs each public method of the classes below, or those whose names contain the argument. */
final class Stories {
  /** Says what ActiveMQ's AMQP connector does instead. */
  @Retention(RetentionPolicy.RUNTIME)
  @interface NotOnActiveMq {
    String value();
  }

  public static void main(String[] arguments) throws Exception {
    String wanted = arguments.length == 0 ? "" : arguments[0];
    int failures = 0;
    for (Class<?> chapter : List.of(Messages.class, Queues.class, Sessions.class, Topics.class)) {
      Method[] stories = chapter.getDeclaredMethods();
      Arrays.sort(stories, Comparator.comparing(Method::getName));
      for (Method story : stories) {
        if (Modifier.isPublic(story.getModifiers()) && story.getName().contains(wanted)) {
          failures += passes(story) ? 0 : 1;
        }
      }
    }
    System.exit(failures == 0 ? 0 : 1);
  }

  private static boolean passes(Method story) throws Exception {
    NotOnActiveMq excuse = story.getAnnotation(NotOnActiveMq.class);
    if (excuse != null && "activemq".equals(System.getenv("JMS_BROKER"))) {
      System.out.println("skipped " + story.getName() + ": " + excuse.value());
      return true;
    }
    try (var fixture = new Fixture()) {
      story.invoke(null, fixture);
      System.out.println("ok " + story.getName());
      return true;
    } catch (InvocationTargetException failure) {
      System.out.println("FAILED " + story.getName());
      failure.getCause().printStackTrace(System.out);
      return false;
    }
  }
}
