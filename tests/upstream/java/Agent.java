package io.mqtwin.upstream;

import static net.bytebuddy.matcher.ElementMatchers.named;

import java.lang.instrument.Instrumentation;
import net.bytebuddy.agent.builder.AgentBuilder;
import net.bytebuddy.asm.Advice;
import org.apache.activemq.broker.Broker;
import org.apache.activemq.broker.BrokerService;

/** A Java agent that hands each broker which a test makes to {@link Primary}. */
public final class Agent {
  private Agent() {}

  public static void premain(String arguments, Instrumentation instrumentation) {
    new AgentBuilder.Default()
        .disableClassFormatChanges()
        .with(AgentBuilder.Listener.StreamWriting.toSystemError().withErrorsOnly())
        .type(named("org.apache.activemq.broker.BrokerService"))
        .transform(
            new AgentBuilder.Transformer.ForAdvice()
                .include(Agent.class.getClassLoader())
                .advice(named("addInterceptors"), Agent.class.getName() + "$AroundPlugins")
                .advice(named("doStartBroker"), Agent.class.getName() + "$AfterStart"))
        .installOn(instrumentation);
  }

  /** The plugin refuses deleteAllMessagesOnStartup, which most tests set, so it does not see it. */
  static final class AroundPlugins {
    @Advice.OnMethodEnter
    static boolean enter(@Advice.This BrokerService service) throws Exception {
      Primary.addPlugin(service);
      boolean deletes = service.isDeleteAllMessagesOnStartup();
      service.setDeleteAllMessagesOnStartup(false);
      return deletes;
    }

    @Advice.OnMethodExit(onThrowable = Throwable.class)
    static void exit(
        @Advice.This BrokerService service,
        @Advice.Enter boolean deletes,
        @Advice.Return Broker broker,
        @Advice.Thrown Throwable failure)
        throws Exception {
      service.setDeleteAllMessagesOnStartup(deletes);
      Primary.installed(service, broker, failure);
    }
  }

  static final class AfterStart {
    @Advice.OnMethodExit(onThrowable = Throwable.class)
    static void exit(@Advice.This BrokerService service, @Advice.Thrown Throwable failure)
        throws Exception {
      Primary.open(service, failure);
    }
  }
}
