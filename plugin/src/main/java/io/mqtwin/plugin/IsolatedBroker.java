package io.mqtwin.plugin;

import io.mqtwin.plugin.format.Refusal;
import java.io.File;
import java.net.URI;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;
import java.util.UUID;
import org.apache.activemq.broker.Broker;
import org.apache.activemq.broker.BrokerFactory;
import org.apache.activemq.broker.BrokerFilter;
import org.apache.activemq.broker.BrokerPlugin;
import org.apache.activemq.broker.BrokerService;
import org.apache.activemq.broker.ConnectionContext;
import org.apache.activemq.broker.TransportConnector;
import org.apache.activemq.command.ConnectionInfo;
import org.apache.activemq.plugin.SubQueueSelectorCacheBrokerPlugin;
import org.apache.activemq.security.SecurityContext;
import org.apache.activemq.spring.Utils;
import org.apache.activemq.store.kahadb.KahaDBPersistenceAdapter;
import org.springframework.beans.MutablePropertyValues;
import org.springframework.core.io.Resource;
import org.springframework.util.ClassUtils;

/**
 * The broker that a site's XML defines, cut off from everything that the real one uses: it has a
 * store of its own, listens only on free loopback ports, and has no bridge and no other service.
 */
final class IsolatedBroker {
  /** The properties of {@code <broker>} that name the real broker's files, or other systems. */
  private static final List<String> LEFT_OUT =
      List.of(
          "dataDirectory",
          "dataDirectoryFile",
          "ioExceptionHandler",
          "jmsBridgeConnectors",
          "jobSchedulerStore",
          "managementContext",
          "networkConnectorURIs",
          "networkConnectors",
          "persistenceAdapter",
          "persistenceFactory",
          "proxyConnectors",
          "schedulerDirectory",
          "schedulerDirectoryFile",
          "services",
          "shutdownHooks",
          "start",
          "startAsync",
          "systemExitOnShutdown",
          "tempDataStore",
          "tmpDataDirectory",
          "transportConnectorURIs");

  /** ActiveMQ's plugins that write files, send packets, or would load the bridges after all. */
  private static final String OUTWARD_PLUGINS =
      "RuntimeConfigurationPlugin|.*(TraceBroker|DotFile|PartitionBroker)Plugin";

  final BrokerService service;
  final ReplicationPlugin plugin;
  final Set<Resource> includedFiles;

  /** A client with this id needs no login. */
  final String trustedClientId = UUID.randomUUID().toString();

  private final TransportConnector forTrial = new TransportConnector();

  IsolatedBroker(String xml, Path scratch) throws Exception {
    BrokerXml definitions = new BrokerXml(Utils.resourceFromString(xml));
    MutablePropertyValues properties = definitions.broker().getPropertyValues();
    LEFT_OUT.forEach(properties::removePropertyValue);
    KahaDBPersistenceAdapter store = new KahaDBPersistenceAdapter();
    store.setDirectory(scratch.resolve("kahadb").toFile());
    properties.add("dataDirectoryFile", scratch.toFile()).add("persistenceAdapter", store);
    definitions.broker().setDependsOn();
    includedFiles = definitions.includedFiles();
    definitions.resolvePlaceholders();
    for (String name : definitions.beans.getBeanDefinitionNames()) {
      String className = definitions.beans.getBeanDefinition(name).getBeanClassName();
      if (className != null) {
        ClassUtils.forName(className, null);
      }
    }
    BrokerFactory.setStartDefault(false);
    service = definitions.beans.getBean(definitions.brokerName, BrokerService.class);
    service.setUseShutdownHook(false);
    service.setEnableStatistics(true); // the depths are read from them
    service.getManagementContext().setCreateConnector(false);
    moveToLoopback();
    plugin = choosePlugins(scratch.resolve("selectors").toFile());
  }

  /** Where a client can connect, once the broker has opened. */
  URI address() throws Exception {
    return URI.create("tcp://127.0.0.1:" + forTrial.getServer().getSocketAddress().getPort());
  }

  private void moveToLoopback() throws Exception {
    for (TransportConnector connector : service.getTransportConnectors()) {
      URI real = connector.getUri();
      if (real.getPort() >= 0) {
        String options = real.getRawQuery() == null ? "" : "?" + real.getRawQuery();
        connector.setUri(new URI(real.getScheme() + "://127.0.0.1:0" + options));
      } else if (!real.getScheme().equals("vm")) {
        service.removeConnector(connector);
      }
      connector.setDiscoveryUri(null);
      connector.setDiscoveryAgent(null);
    }
    forTrial.setName("mqtwin-rehearsal");
    forTrial.setUri(new URI("tcp://127.0.0.1:0"));
    service.addConnector(forTrial);
  }

  private ReplicationPlugin choosePlugins(File selectors) throws Exception {
    List<BrokerPlugin> chosen = new ArrayList<>();
    ReplicationPlugin own = null;
    for (BrokerPlugin each :
        service.getPlugins() == null ? new BrokerPlugin[0] : service.getPlugins()) {
      if (each instanceof ReplicationPlugin) {
        own = (ReplicationPlugin) each;
        own.leaveGroupAlone();
      } else if (each instanceof SubQueueSelectorCacheBrokerPlugin) {
        ((SubQueueSelectorCacheBrokerPlugin) each).setPersistFile(selectors);
      }
      if (!each.getClass().getSimpleName().matches(OUTWARD_PLUGINS)) {
        chosen.add(each);
      }
    }
    if (own == null) {
      throw new Refusal("the XML no longer has the mqtwin plugin; put it back");
    }
    chosen.add(this::trustingOneClient);
    service.setPlugins(chosen.toArray(new BrokerPlugin[0]));
    return own;
  }

  /** ActiveMQ's security plugins leave a connection alone that has the broker's own context. */
  private Broker trustingOneClient(Broker next) {
    return new BrokerFilter(next) {
      @Override
      public void addConnection(ConnectionContext context, ConnectionInfo info) throws Exception {
        if (trustedClientId.equals(info.getClientId())) {
          context.setSecurityContext(SecurityContext.BROKER_SECURITY_CONTEXT);
        }
        super.addConnection(context, info);
      }
    };
  }
}
