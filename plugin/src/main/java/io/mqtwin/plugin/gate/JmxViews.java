package io.mqtwin.plugin.gate;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.intercept.Transactions;
import io.mqtwin.plugin.lease.Lease;
import io.mqtwin.plugin.site.Site;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.List;
import javax.management.Attribute;
import javax.management.AttributeList;
import javax.management.AttributeNotFoundException;
import javax.management.MBeanException;
import javax.management.NotCompliantMBeanException;
import javax.management.ObjectName;
import javax.management.ReflectionException;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.jmx.AnnotatedMBean;
import org.apache.activemq.broker.jmx.BrokerMBeanSupport;
import org.apache.activemq.broker.jmx.BrokerView;
import org.apache.activemq.broker.jmx.BrokerViewMBean;
import org.apache.activemq.broker.jmx.HealthStatus;
import org.apache.activemq.broker.jmx.HealthView;
import org.apache.activemq.broker.jmx.HealthViewMBean;
import org.apache.activemq.broker.jmx.JobSchedulerView;
import org.apache.activemq.broker.jmx.JobSchedulerViewMBean;
import org.apache.activemq.broker.jmx.ManagedRegionBroker;
import org.apache.activemq.broker.jmx.ManagementContext;
import org.apache.activemq.broker.jmx.PersistenceAdapterView;
import org.apache.activemq.broker.jmx.PersistenceAdapterViewMBean;
import org.apache.activemq.broker.scheduler.SchedulerBroker;
import org.apache.activemq.store.PersistenceAdapter;
import org.apache.activemq.store.kahadb.KahaDBPersistenceAdapter;
import org.apache.activemq.store.kahadb.MultiKahaDBPersistenceAdapter;

/**
 * Replaces the ActiveMQ MBeans that would mislead an operator. A site that started closed has
 * loaded nothing, so it would look empty and healthy. KahaDB would list no transactions, because
 * the plugin keeps them in its place.
 */
final class JmxViews {
  /** A pattern for the operations of the broker's MBean that a closed site allows. */
  private static final String ALLOWED_WHILE_CLOSED =
      "start|stop|stopGracefully|restart|terminateJVM|gc|reloadLog4jProperties|.*Statistics|get.*|query.*";

  private static final String MESSAGE_COUNT = "TotalMessageCount";

  private final Gate gate;
  private final Site site;
  private final Lease lease;
  private final Transactions transactions;

  JmxViews(Gate gate, Site site, Lease lease, Transactions transactions) {
    this.gate = gate;
    this.site = site;
    this.lease = lease;
    this.transactions = transactions;
  }

  /** Call at the end of the broker's start. */
  void install() throws Exception {
    BrokerService service = gate.getBrokerService();
    if (!service.isUseJmx()) {
      return;
    }
    ObjectName broker = service.getBrokerObjectName();
    replace(broker, new BrokerBean(service.getAdminView(), broker));
    ObjectName health = BrokerMBeanSupport.createHealthServiceName(broker);
    Health view = new Health((ManagedRegionBroker) service.getRegionBroker());
    replace(health, new AnnotatedMBean(view, HealthViewMBean.class, health));
    SchedulerBroker scheduler = (SchedulerBroker) gate.getAdaptor(SchedulerBroker.class);
    if (scheduler != null) {
      ObjectName name = BrokerMBeanSupport.createJobSchedulerServiceName(broker);
      replace(name, new SchedulerBean(new JobSchedulerView(scheduler.getJobScheduler()), name));
    }
    PersistenceAdapter store = service.getPersistenceAdapter();
    for (PersistenceAdapter journal :
        store instanceof MultiKahaDBPersistenceAdapter
            ? ((MultiKahaDBPersistenceAdapter) store).getAdapters()
            : List.of(store)) {
      if (journal instanceof KahaDBPersistenceAdapter) { // a JDBC store has no bean
        replaceStoreBean(broker, (KahaDBPersistenceAdapter) journal);
      }
    }
  }

  private void replaceStoreBean(ObjectName broker, KahaDBPersistenceAdapter journal)
      throws Exception {
    PersistenceAdapterView view = new PersistenceAdapterView(journal);
    view.setInflightTransactionViewCallable(transactions::describe);
    view.setDataViewCallable(
        () -> journal.getStore().getJournal().getFileMap().keySet().toString());
    view.setPersistenceAdapterStatistics(journal.getPersistenceAdapterStatistics());
    ObjectName name =
        BrokerMBeanSupport.createPersistenceAdapterName(broker.toString(), journal.toString());
    replace(name, new AnnotatedMBean(view, PersistenceAdapterViewMBean.class, name));
  }

  private void replace(ObjectName name, Object bean) throws Exception {
    ManagementContext context = gate.getBrokerService().getManagementContext();
    if (!context.queryNames(name, null).isEmpty()) {
      context.unregisterMBean(name);
      context.registerMBean(bean, name);
    }
  }

  private boolean isClosed() {
    return !gate.hasOpened() || gate.hasClosed();
  }

  private String closedText() {
    return "site "
        + site.name
        + " ("
        + site.startedRecorder().role().word
        + ") is closed to clients";
  }

  /** Uses only the JDK's exception classes, because a remote JMX client lacks the plugin's. */
  private MBeanException refusal() {
    String text = "mqtwin: " + closedText() + "; use the primary, which `mqtwin status` names";
    return new MBeanException(new IllegalStateException(text), text);
  }

  private final class BrokerBean extends AnnotatedMBean {
    BrokerBean(BrokerView view, ObjectName name) throws NotCompliantMBeanException {
      super(view, BrokerViewMBean.class, name);
    }

    @Override
    public Object invoke(String operation, Object[] arguments, String[] types)
        throws MBeanException, ReflectionException {
      if (isClosed() && !operation.matches(ALLOWED_WHILE_CLOSED)) {
        throw refusal();
      }
      return super.invoke(operation, arguments, types);
    }

    @Override
    public Object getAttribute(String name)
        throws AttributeNotFoundException, MBeanException, ReflectionException {
      return name.equals(MESSAGE_COUNT) && !gate.hasOpened()
          ? storedMessageCount()
          : super.getAttribute(name);
    }

    @Override
    public AttributeList getAttributes(String[] names) {
      AttributeList all = super.getAttributes(names);
      if (!gate.hasOpened()
          && all.asList().removeIf(each -> each.getName().equals(MESSAGE_COUNT))) {
        all.add(new Attribute(MESSAGE_COUNT, storedMessageCount()));
      }
      return all;
    }

    /** Counts the messages in queues only, as ActiveMQ does. */
    private long storedMessageCount() {
      try {
        long count = 0;
        for (String name : site.store.destinations()) {
          if (!Destinations.isReserved(name) && !Destinations.isTopic(name)) {
            count += site.store.count(name);
          }
        }
        return count;
      } catch (IOException failure) {
        throw new UncheckedIOException(failure);
      }
    }
  }

  /**
   * Refuses requests on a closed site, whose scheduler does not have the group's scheduled
   * messages.
   */
  private final class SchedulerBean extends AnnotatedMBean {
    SchedulerBean(JobSchedulerView view, ObjectName name) throws NotCompliantMBeanException {
      super(view, JobSchedulerViewMBean.class, name);
    }

    @Override
    public Object invoke(String operation, Object[] arguments, String[] types)
        throws MBeanException, ReflectionException {
      if (isClosed()) {
        throw refusal();
      }
      return super.invoke(operation, arguments, types);
    }

    @Override
    public Object getAttribute(String name)
        throws AttributeNotFoundException, MBeanException, ReflectionException {
      if (isClosed()) {
        throw refusal();
      }
      return super.getAttribute(name);
    }
  }

  private final class Health extends HealthView {
    Health(ManagedRegionBroker broker) {
      super(broker);
    }

    @Override
    public List<HealthStatus> healthList() throws Exception {
      List<HealthStatus> all = super.healthList();
      all.addAll(concerns());
      return all;
    }

    @Override
    public String getCurrentStatus() {
      List<HealthStatus> concerns = concerns();
      return concerns.isEmpty()
          ? super.getCurrentStatus()
          : "Getting Worried {" + concerns.get(0) + " }";
    }

    private List<HealthStatus> concerns() {
      if (!isClosed() && !lease.hasLapsed()) {
        return List.of();
      }
      String text = isClosed() ? closedText() : "the lease has lapsed, so clients are held";
      return List.of(new HealthStatus("io.mqtwin.NotServing", "WARNING", text, site.name));
    }
  }
}
