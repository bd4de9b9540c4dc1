<?xml version="1.0" encoding="UTF-8"?>
<beans xmlns="http://www.springframework.org/schema/beans"
       xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance"
       xsi:schemaLocation="http://www.springframework.org/schema/beans http://www.springframework.org/schema/beans/spring-beans.xsd
                           http://activemq.apache.org/schema/core http://activemq.apache.org/schema/core/activemq-core.xsd">

$beans  <broker xmlns="http://activemq.apache.org/schema/core" brokerName="$site" dataDirectory="$data"
          schedulerSupport="true" useJmx="true">

    <managementContext>
      <managementContext createConnector="false"/>
    </managementContext>

    <persistenceAdapter>
      $store
    </persistenceAdapter>

    <plugins>
      <bean xmlns="http://www.springframework.org/schema/beans" class="io.mqtwin.plugin.ReplicationPlugin">
        <property name="site" value="$site"/>
        <property name="listen" value="stomp://127.0.0.1:$replication"/>
        <property name="passwordFile" value="../password"/>
      </bean>
    </plugins>

    <systemUsage>
      <systemUsage>
        <memoryUsage>
          <memoryUsage percentOfJvmHeap="50"/>
        </memoryUsage>
      </systemUsage>
    </systemUsage>

    <transportConnectors>
      <transportConnector name="openwire" uri="tcp://127.0.0.1:$openwire"/>
      <transportConnector name="stomp" uri="stomp://127.0.0.1:$stomp"/>
    </transportConnectors>

  </broker>
</beans>
