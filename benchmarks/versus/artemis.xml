<?xml version="1.0" encoding="UTF-8"?>
<configuration xmlns="urn:activemq">
  <core xmlns="urn:activemq:core">
    <name>$name</name>
    <security-enabled>false</security-enabled>
    <journal-type>NIO</journal-type>
    <journal-datasync>true</journal-datasync>
    <journal-buffer-timeout>$sync_nanoseconds</journal-buffer-timeout>
    <journal-pool-files>10</journal-pool-files>
    <max-disk-usage>-1</max-disk-usage>
    <acceptors>
      <acceptor name="all">tcp://127.0.0.1:$port?protocols=CORE,AMQP;tcpSendBufferSize=1048576;tcpReceiveBufferSize=1048576;amqpCredits=1000;amqpLowCredits=300</acceptor>
    </acceptors>
    $connections
    <address-settings>
      <address-setting match="#">
        <auto-delete-queues>false</auto-delete-queues>
        <auto-delete-addresses>false</auto-delete-addresses>
      </address-setting>
    </address-settings>
  </core>
</configuration>
