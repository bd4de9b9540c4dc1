package io.mqtwin.plugin;

import io.mqtwin.plugin.format.FailureText;
import io.mqtwin.plugin.format.Refusal;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import org.apache.activemq.ActiveMQConnectionMetaData;
import org.apache.activemq.broker.BrokerService;
import org.springframework.beans.BeanWrapper;
import org.springframework.beans.BeanWrapperImpl;
import org.springframework.beans.MutablePropertyValues;
import org.springframework.beans.PropertyValue;
import org.springframework.beans.factory.config.BeanDefinition;
import org.springframework.beans.factory.config.BeanDefinitionHolder;
import org.springframework.beans.factory.support.DefaultListableBeanFactory;
import org.springframework.beans.factory.support.RootBeanDefinition;
import org.springframework.core.io.FileSystemResource;

/**
 * The Java side of {@code mqtwin preflight}: checks whether the plugin would start, using an
 * installation's own jars and XML.
 *
 * <p>Only the store's settings and the plugin's bean are built from the XML, so no broker starts
 * and no store or port is opened. Each result is one line of standard output, with tabs between
 * {@code mqtwin}, the kind of result and its text.
 */
public final class Preflight {
  private static final String RESULT_PREFIX = "mqtwin\t";

  /** The properties of {@code <broker>} that the checks depend on. All others are left out. */
  private static final Set<String> CHECKED_BROKER_PROPERTIES =
      Set.of(
          "brokerName",
          "dataDirectory",
          "deleteAllMessagesOnStartup",
          "persistenceAdapter",
          "persistenceFactory",
          "persistent",
          "storeOpenWireVersion");

  private Preflight() {}

  public static void main(String[] arguments) {
    try {
      report("version", String.valueOf(ActiveMQConnectionMetaData.PROVIDER_VERSION));
      ReplicationPlugin.refuseUnfitClasses();
      inspect(arguments[0]);
      report("fit", "");
    } catch (Refusal refusal) {
      report("refused", refusal.getMessage());
    } catch (Exception | LinkageError failure) {
      report("unknown", FailureText.describe(failure));
    }
    Runtime.getRuntime().halt(0);
  }

  private static void inspect(String xml) throws Exception {
    BrokerXml definitions = new BrokerXml(new FileSystemResource(xml));
    DefaultListableBeanFactory beans = definitions.beans;
    RootBeanDefinition broker = new RootBeanDefinition(BrokerService.class);
    List<BeanDefinition> plugins = new ArrayList<>();
    for (PropertyValue property : definitions.broker().getPropertyValues()) {
      if (CHECKED_BROKER_PROPERTIES.contains(property.getName())) {
        broker.getPropertyValues().addPropertyValue(property);
      } else if (property.getName().equals("plugins")) {
        collectPluginBeans(property.getValue(), plugins);
      }
    }
    beans.removeBeanDefinition(definitions.brokerName);
    for (String name : beans.getBeanDefinitionNames()) {
      collectPluginBeans(beans.getBeanDefinition(name), plugins);
    }
    removeDatabaseProperties(broker.getPropertyValues());
    beans.registerBeanDefinition("mqtwin-broker", broker);
    plugins.forEach(each -> beans.registerBeanDefinition("mqtwin-plugin", each));
    definitions.resolvePlaceholders();
    BrokerService service = beans.getBean("mqtwin-broker", BrokerService.class);
    service.setUseJmx(false);
    new ReplicationPlugin().refuseUnfit(service);
    for (BeanDefinition plugin : plugins) {
      refuseUnknownProperties(plugin);
    }
    if (!plugins.isEmpty()) {
      beans.getBean("mqtwin-plugin", ReplicationPlugin.class).refuseUnfitProperties();
      report("element", "");
    }
  }

  /** Spring does not start a broker whose XML sets a property that the plugin has no setter for. */
  private static void refuseUnknownProperties(BeanDefinition plugin) throws Refusal {
    BeanWrapper bean = new BeanWrapperImpl(new ReplicationPlugin());
    for (PropertyValue property : plugin.getPropertyValues().getPropertyValues()) {
      if (!bean.isWritableProperty(property.getName())) {
        throw new Refusal(
            "the mqtwin plugin has no property '"
                + property.getName()
                + "', so the broker would not start; remove that property from the XML, or correct"
                + " its name");
      }
    }
  }

  /** Adds each definition of a {@link ReplicationPlugin} bean in {@code value} to the list. */
  private static void collectPluginBeans(Object value, List<BeanDefinition> plugins) {
    if (value instanceof Iterable) {
      ((Iterable<?>) value).forEach(each -> collectPluginBeans(each, plugins));
    } else if (value instanceof BeanDefinitionHolder) {
      collectPluginBeans(((BeanDefinitionHolder) value).getBeanDefinition(), plugins);
    } else if (value instanceof BeanDefinition
        && ReplicationPlugin.class.getName().equals(((BeanDefinition) value).getBeanClassName())) {
      plugins.add((BeanDefinition) value);
    }
  }

  /** Removes a store's data sources and locker, which could connect to a database when created. */
  private static void removeDatabaseProperties(MutablePropertyValues properties) {
    List.of("dataSource", "lockDataSource", "locker").forEach(properties::removePropertyValue);
    for (PropertyValue property : properties.getPropertyValues()) {
      if (property.getValue() instanceof BeanDefinitionHolder) {
        removeDatabaseProperties(
            ((BeanDefinitionHolder) property.getValue()).getBeanDefinition().getPropertyValues());
      }
    }
  }

  private static void report(String kind, String text) {
    System.out.println(RESULT_PREFIX + kind + "\t" + text.replaceAll("\\s+", " "));
    System.out.flush();
  }
}
