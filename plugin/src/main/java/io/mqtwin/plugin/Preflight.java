package io.mqtwin.plugin;

import io.mqtwin.plugin.format.FailureText;
import io.mqtwin.plugin.format.OpenWire;
import io.mqtwin.plugin.format.Refusal;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import org.apache.activemq.ActiveMQConnectionMetaData;
import org.apache.activemq.broker.BrokerService;
import org.apache.xbean.spring.context.ResourceXmlApplicationContext;
import org.apache.xbean.spring.context.impl.XBeanHelper;
import org.springframework.beans.MutablePropertyValues;
import org.springframework.beans.PropertyValue;
import org.springframework.beans.factory.config.BeanDefinition;
import org.springframework.beans.factory.config.BeanDefinitionHolder;
import org.springframework.beans.factory.config.PropertyResourceConfigurer;
import org.springframework.beans.factory.support.DefaultListableBeanFactory;
import org.springframework.beans.factory.support.RootBeanDefinition;
import org.springframework.beans.factory.xml.XmlBeanDefinitionReader;
import org.springframework.context.EnvironmentAware;
import org.springframework.core.io.FileSystemResource;

/**
 * Tells whether the plugin would start, on an installation's own jars and XML. Of that XML it makes
 * only the store's settings and the plugin's, so it starts nothing, and opens no store or port.
 */
public final class Preflight {
  private static final String TOLD = "mqtwin\t";
  private static final Set<String> RELEVANT =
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
      tell("version", String.valueOf(ActiveMQConnectionMetaData.PROVIDER_VERSION));
      ReplicationPlugin.refuseUnfitClasses();
      inspect(arguments[0]);
      tell("fit", "");
    } catch (Refusal refusal) {
      tell("refused", refusal.getMessage());
    } catch (Exception | LinkageError failure) {
      tell("unknown", FailureText.describe(failure));
    }
    Runtime.getRuntime().halt(0);
  }

  private static void inspect(String xml) throws Exception {
    ResourceXmlApplicationContext unused =
        new ResourceXmlApplicationContext(
            new FileSystemResource(xml), List.of(), null, List.of(), false);
    DefaultListableBeanFactory beans = new DefaultListableBeanFactory();
    XmlBeanDefinitionReader reader =
        XBeanHelper.createBeanDefinitionReader(unused, beans, List.of());
    reader.setValidating(false); // a schema that the jars lack would be fetched
    reader.loadBeanDefinitions(new FileSystemResource(xml));
    RootBeanDefinition broker = new RootBeanDefinition(BrokerService.class);
    List<BeanDefinition> plugins = new ArrayList<>();
    int brokers = 0;
    for (String name : beans.getBeanDefinitionNames()) {
      BeanDefinition definition = beans.getBeanDefinition(name);
      if (String.valueOf(definition.getBeanClassName()).endsWith("BrokerService")) {
        brokers++;
        for (PropertyValue property : definition.getPropertyValues().getPropertyValues()) {
          if (RELEVANT.contains(property.getName())) {
            broker.getPropertyValues().addPropertyValue(property);
          } else if (property.getName().equals("plugins")) {
            collectOurs(property.getValue(), plugins);
          }
        }
        beans.removeBeanDefinition(name);
      } else {
        collectOurs(definition, plugins);
      }
    }
    if (brokers != 1) {
      throw new IllegalArgumentException(xml + " has " + brokers + " <broker> elements, not one");
    }
    disconnect(broker.getPropertyValues());
    beans.registerBeanDefinition("mqtwin-broker", broker);
    plugins.forEach(each -> beans.registerBeanDefinition("mqtwin-plugin", each));
    for (PropertyResourceConfigurer placeholders :
        beans.getBeansOfType(PropertyResourceConfigurer.class, true, false).values()) {
      if (placeholders instanceof EnvironmentAware) {
        ((EnvironmentAware) placeholders).setEnvironment(unused.getEnvironment());
      }
      placeholders.postProcessBeanFactory(beans);
    }
    BrokerService service = beans.getBean("mqtwin-broker", BrokerService.class);
    service.setUseJmx(false);
    ReplicationPlugin.refuseUnfit(service);
    if (!OpenWire.isSameAs(service.getStoreOpenWireVersion())) {
      throw new Refusal("mqtwin needs a storeOpenWireVersion of 11 or 12; remove that attribute");
    }
    if (!plugins.isEmpty()) {
      beans.getBean("mqtwin-plugin", ReplicationPlugin.class).refuseUnfitProperties();
      tell("element", "");
    }
  }

  private static void collectOurs(Object value, List<BeanDefinition> plugins) {
    if (value instanceof Iterable) {
      ((Iterable<?>) value).forEach(each -> collectOurs(each, plugins));
    } else if (value instanceof BeanDefinitionHolder) {
      collectOurs(((BeanDefinitionHolder) value).getBeanDefinition(), plugins);
    } else if (value instanceof BeanDefinition
        && ReplicationPlugin.class.getName().equals(((BeanDefinition) value).getBeanClassName())) {
      plugins.add((BeanDefinition) value);
    }
  }

  /** A store's data source and locker could connect to a database as they are made. */
  private static void disconnect(MutablePropertyValues properties) {
    List.of("dataSource", "lockDataSource", "locker").forEach(properties::removePropertyValue);
    for (PropertyValue property : properties.getPropertyValues()) {
      if (property.getValue() instanceof BeanDefinitionHolder) {
        disconnect(
            ((BeanDefinitionHolder) property.getValue()).getBeanDefinition().getPropertyValues());
      }
    }
  }

  private static void tell(String kind, String text) {
    System.out.println(TOLD + kind + "\t" + text.replaceAll("\\s+", " "));
    System.out.flush();
  }
}
