package io.mqtwin.plugin.format;

import static org.junit.jupiter.api.Assertions.assertEquals;

import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

/** Which destinations an epoch replicates. */
final class ScopeTest {
  @ParameterizedTest(name = "[{0}] covers {1}: {2}")
  @CsvSource({
    "'', queue://anything, true",
    "+queue://orders.>, queue://orders.eu.new, true",
    "+queue://orders.>, queue://invoices, false",
    "+queue://orders.>, topic://orders.eu, false",
    "+queue://orders.*, queue://orders.eu.new, false",
    "+queue://orders +topic://prices, topic://prices, true",
    "-queue://scratch.>, queue://orders, true",
    "-queue://scratch.>, queue://scratch.one, false",
    "-queue://orders.test +queue://orders.test, queue://orders.test, false",
    "-queue://>, queue://mqtwin.parked, true",
    "-queue://>, queue://mqtwin.internal.prepared, true",
    "+queue://>, queue://mqtwin.internal.local.state, false",
    "'', queue://mqtwin.internal.local.outbox.1, false",
  })
  void patternsDecideExceptForThePluginsOwnQueues(String lines, String name, boolean isCovered) {
    assertEquals(isCovered, new Scope(lines.replace(' ', '\n')).covers(name));
  }
}
