package io.mqtwin.plugin;

import java.net.MalformedURLException;
import java.util.ArrayList;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import org.apache.activemq.spring.Utils;
import org.apache.xbean.spring.context.ResourceXmlApplicationContext;
import org.apache.xbean.spring.context.impl.XBeanHelper;
import org.springframework.beans.factory.config.BeanDefinition;
import org.springframework.beans.factory.config.PropertyResourceConfigurer;
import org.springframework.beans.factory.config.TypedStringValue;
import org.springframework.beans.factory.support.AbstractBeanDefinition;
import org.springframework.beans.factory.support.DefaultListableBeanFactory;
import org.springframework.beans.factory.xml.XmlBeanDefinitionReader;
import org.springframework.context.EnvironmentAware;
import org.springframework.context.expression.StandardBeanExpressionResolver;
import org.springframework.core.io.Resource;
import org.springframework.util.SystemPropertyUtils;

/**
 * The definitions in a broker's XML. A bean is made only when it is asked for, or when such a bean
 * refers to it, so a web console or a Camel context in the XML does not start.
 */
final class BrokerXml {
  final DefaultListableBeanFactory beans = new DefaultListableBeanFactory();

  /** The name of the bean that {@code <broker>} defines. */
  final String brokerName;

  private final Resource xml;
  private final ResourceXmlApplicationContext unstartedContext;

  BrokerXml(Resource xml) {
    this.xml = xml;
    unstartedContext = new ResourceXmlApplicationContext(xml, List.of(), null, List.of(), false);
    XmlBeanDefinitionReader reader =
        XBeanHelper.createBeanDefinitionReader(unstartedContext, beans, List.of());
    reader.setValidating(false); // a schema that the jars lack would be fetched
    reader.loadBeanDefinitions(xml);
    beans.setBeanExpressionResolver(new StandardBeanExpressionResolver());
    List<String> brokers = new ArrayList<>();
    for (String name : beans.getBeanDefinitionNames()) {
      if (String.valueOf(beans.getBeanDefinition(name).getBeanClassName())
          .endsWith("BrokerService")) {
        brokers.add(name);
      }
    }
    if (brokers.size() != 1) {
      throw new IllegalArgumentException(
          "it has " + brokers.size() + " <broker> elements, not one");
    }
    brokerName = brokers.get(0);
  }

  BeanDefinition broker() {
    return beans.getBeanDefinition(brokerName);
  }

  /** The XML files that this one imports, and the files that its placeholders come from. */
  Set<Resource> includedFiles() throws MalformedURLException {
    Set<Resource> files = new LinkedHashSet<>();
    for (String name : beans.getBeanDefinitionNames()) {
      BeanDefinition definition = beans.getBeanDefinition(name);
      files.add(((AbstractBeanDefinition) definition).getResource());
      if (String.valueOf(definition.getBeanClassName()).endsWith("PlaceholderConfigurer")) {
        collectFiles(definition.getPropertyValues().get("location"), files);
        collectFiles(definition.getPropertyValues().get("locations"), files);
      }
    }
    files.removeIf(file -> file == null || file.equals(xml) || !file.exists());
    return files;
  }

  private static void collectFiles(Object value, Set<Resource> files) throws MalformedURLException {
    if (value instanceof Iterable) {
      for (Object each : (Iterable<?>) value) {
        collectFiles(each, files);
      }
    } else if (value instanceof TypedStringValue) {
      String location = ((TypedStringValue) value).getValue().strip();
      files.add(Utils.resourceFromString(SystemPropertyUtils.resolvePlaceholders(location, true)));
    }
  }

  /** Fills in each {@code ${...}}. Call after any change to the definitions. */
  void resolvePlaceholders() {
    for (PropertyResourceConfigurer placeholders :
        beans.getBeansOfType(PropertyResourceConfigurer.class, true, false).values()) {
      if (placeholders instanceof EnvironmentAware) {
        ((EnvironmentAware) placeholders).setEnvironment(unstartedContext.getEnvironment());
      }
      placeholders.postProcessBeanFactory(beans);
    }
  }
}
