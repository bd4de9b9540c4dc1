package io.mqtwin.upstream;

import java.util.Arrays;
import java.util.Set;
import java.util.regex.Pattern;
import org.junit.runner.Description;
import org.junit.runner.JUnitCore;
import org.junit.runner.Request;
import org.junit.runner.manipulation.Filter;
import org.junit.runner.notification.Failure;
import org.junit.runner.notification.RunListener;

/** Runs one JUnit class. Arguments: the class, a pattern of tests to leave out, tests to run. */
public final class Runner extends RunListener {
  private Runner() {}

  public static void main(String[] arguments) {
    try {
      Pattern leftOut = Pattern.compile(arguments[1]);
      Set<String> only = Set.copyOf(Arrays.asList(arguments).subList(2, arguments.length));
      JUnitCore junit = new JUnitCore();
      junit.addListener(new Runner());
      junit.run(Request.aClass(Class.forName(arguments[0])).filterWith(new Choice(leftOut, only)));
    } catch (ClassNotFoundException | RuntimeException | LinkageError failure) {
      failure.printStackTrace();
      Events.write("failed", "", failure.toString());
    }
    Runtime.getRuntime().halt(0); // some tests leave a broker running
  }

  /** Without the identity hashes of its parameters, which differ from run to run. */
  private static String nameOf(Description test) {
    String name = test.getMethodName();
    return name == null ? "" : Events.flat(name.replaceAll("@\\p{XDigit}{4,8}\\b", ""));
  }

  @Override
  public void testStarted(Description test) {
    Events.write("started", nameOf(test), "");
  }

  @Override
  public void testFinished(Description test) {
    Events.write("finished", nameOf(test), "");
  }

  @Override
  public void testAssumptionFailure(Failure failure) {
    Events.write("failed", nameOf(failure.getDescription()), "skipped: " + failure.getMessage());
  }

  @Override
  public void testFailure(Failure failure) {
    Events.write("failed", nameOf(failure.getDescription()), "" + failure.getException());
    System.out.println(failure.getTrace());
  }

  private static final class Choice extends Filter {
    private final Pattern leftOut;
    private final Set<String> only;

    Choice(Pattern leftOut, Set<String> only) {
      this.leftOut = leftOut;
      this.only = only;
    }

    @Override
    public boolean shouldRun(Description test) {
      if (test.isSuite()) {
        return test.getChildren().stream().anyMatch(this::shouldRun);
      }
      String name = nameOf(test);
      return !leftOut.matcher(name).find() && (only.isEmpty() || only.contains(name));
    }

    @Override
    public String describe() {
      return "the chosen tests";
    }
  }
}
