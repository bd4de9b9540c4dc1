package io.mqtwin.plugin.jdbc;

import io.mqtwin.plugin.format.Destinations;
import io.mqtwin.plugin.rig.Events;
import io.mqtwin.plugin.rig.JdbcTables;
import io.mqtwin.plugin.rig.Workload;
import java.util.Arrays;
import java.util.List;
import java.util.stream.Collectors;
import org.apache.activemq.command.ActiveMQQueue;
import org.apache.activemq.command.ActiveMQTopic;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Tag;
import org.junit.jupiter.api.parallel.Isolated;

/** Gives each test an empty database. */
@Tag("database")
@Isolated
abstract class OnADatabase {
  static final String QUEUE = Workload.ORDERS;
  static final String TOPIC = Workload.PRICES;
  static final ActiveMQQueue ORDERS = (ActiveMQQueue) Destinations.parse(QUEUE);
  static final ActiveMQTopic PRICES = (ActiveMQTopic) Destinations.parse(TOPIC);
  static final String ANN = "ann:all";
  static final String BOB = "bob:all";

  JdbcTables tables;

  static List<String> keys(int... numbers) {
    return Arrays.stream(numbers).mapToObj(Events::key).collect(Collectors.toList());
  }

  @BeforeEach
  void dropTables() throws Exception {
    tables = new JdbcTables();
  }

  @AfterEach
  void disconnect() throws Exception {
    tables.close();
  }
}
