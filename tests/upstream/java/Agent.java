package io.mqtwin.upstream;

import static net.bytebuddy.matcher.ElementMatchers.isPublic;
import static net.bytebuddy.matcher.ElementMatchers.named;

import java.lang.instrument.Instrumentation;
import java.lang.reflect.Field;
import java.sql.Connection;
import java.sql.SQLException;
import net.bytebuddy.agent.builder.AgentBuilder;
import net.bytebuddy.asm.Advice;
import org.apache.activemq.broker.Broker;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.store.PersistenceAdapter;
import org.apache.activemq.store.kahadb.KahaDBPersistenceAdapter;
import org.apache.activemq.store.kahadb.KahaDBStore;

/**
 * A Java agent that gives each broker which a test makes the usual KahaDB store, and a real
 * database in the place of Derby. With the argument "plugin", it also hands it to {@link Primary}.
 */
public final class Agent {
  private Agent() {}

  public static void premain(String arguments, Instrumentation instrumentation) {
    AgentBuilder.Transformer.ForAdvice advice =
        new AgentBuilder.Transformer.ForAdvice()
            .include(Agent.class.getClassLoader())
            .advice(named("setPersistent"), Agent.class.getName() + "$AlwaysPersistent")
            .advice(named("setPersistenceAdapter"), Agent.class.getName() + "$InAnAdapter");
    if (arguments.equals("plugin")) {
      advice =
          advice
              .advice(named("addInterceptors"), Agent.class.getName() + "$AroundPlugins")
              .advice(named("doStartBroker"), Agent.class.getName() + "$AfterStart");
    }
    new AgentBuilder.Default()
        .disableClassFormatChanges()
        .with(AgentBuilder.Listener.StreamWriting.toSystemError().withErrorsOnly())
        .type(named("org.apache.activemq.broker.BrokerService"))
        .transform(advice)
        .type(named("org.apache.derby.jdbc.BasicEmbeddedDataSource40"))
        .transform(
            new AgentBuilder.Transformer.ForAdvice()
                .include(Agent.class.getClassLoader())
                .advice(
                    named("getConnection").and(isPublic()), Agent.class.getName() + "$NotToDerby"))
        .installOn(instrumentation);
  }

  /** The XML's {@code <kahaDB>} is such an adapter; some tests use the bare store in it. */
  public static PersistenceAdapter adapterAround(KahaDBStore store) throws Exception {
    KahaDBPersistenceAdapter adapter = new KahaDBPersistenceAdapter();
    Field inner = KahaDBPersistenceAdapter.class.getDeclaredField("letter");
    inner.setAccessible(true);
    inner.set(adapter, store);
    return adapter;
  }

  static final class NotToDerby {
    @Advice.OnMethodEnter(skipOn = Advice.OnNonDefaultValue.class)
    static boolean enter() {
      return true;
    }

    @Advice.OnMethodExit
    static void exit(
        @Advice.FieldValue("shutdownDatabase") String shutdown,
        @Advice.Return(readOnly = false) Connection connection)
        throws SQLException {
      connection = Databases.connect(shutdown);
    }
  }

  static final class InAnAdapter {
    @Advice.OnMethodEnter
    static void enter(@Advice.Argument(value = 0, readOnly = false) PersistenceAdapter store)
        throws Exception {
      if (store instanceof KahaDBStore) {
        store = adapterAround((KahaDBStore) store);
      }
    }
  }

  static final class AlwaysPersistent {
    @Advice.OnMethodEnter
    static void enter(
        @Advice.This BrokerService service,
        @Advice.Argument(value = 0, readOnly = false) boolean persistent) {
      if (!persistent) {
        persistent = true;
        service.setDeleteAllMessagesOnStartup(true);
      }
    }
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
