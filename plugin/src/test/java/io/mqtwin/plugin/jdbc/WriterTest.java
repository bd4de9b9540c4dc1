package io.mqtwin.plugin.jdbc;

import static io.mqtwin.plugin.rig.Events.add;
import static io.mqtwin.plugin.rig.Events.create;
import static io.mqtwin.plugin.rig.Events.remove;
import static io.mqtwin.plugin.rig.Events.write;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.mqtwin.plugin.rig.Contents;
import io.mqtwin.plugin.store.Store;
import java.io.IOException;
import java.util.List;
import org.apache.activemq.command.ProducerId;
import org.junit.jupiter.api.Test;

/** Two masters on one database, lost connections, and what a commit remembers. */
class WriterTest extends OnADatabase {
  @Test
  void aDeposedMasterCommitsNothing() throws Exception {
    Store deposed = tables.start();
    write(deposed, add(QUEUE, 1));
    Store master = tables.start();

    IOException failure =
        assertThrows(IOException.class, () -> write(deposed, remove(QUEUE, 1), add(QUEUE, 2)));

    assertTrue(failure.getMessage().contains("another broker has become the master"));
    write(master, add(QUEUE, 3));
    assertEquals(keys(1, 3), Contents.keys(tables.start(), QUEUE));
  }

  @Test
  void anIdleMasterNoticesThatItIsDeposed() throws Exception {
    Store deposed = tables.start();
    deposed.tidy(List.of());
    tables.start();

    assertThrows(IOException.class, () -> deposed.tidy(List.of()));
  }

  @Test
  void afterALostConnectionEveryCallFails() throws Exception {
    Store store = tables.start();
    write(store, add(QUEUE, 1));
    tables.kill();

    assertThrows(IOException.class, () -> write(store, add(QUEUE, 2)));
    assertThrows(IOException.class, () -> store.page(QUEUE, -1, 10));
    assertThrows(IOException.class, () -> write(store, create(TOPIC)));
    assertEquals(keys(1), Contents.keys(tables.start(), QUEUE));
  }

  @Test
  void aProducersLastNumberOutlivesItsMessagesAndManyCommits() throws Exception {
    Store store = tables.start();
    write(store, add(QUEUE, 7));
    write(store, remove(QUEUE, 7));
    for (int count = 0; count < 1100; count++) {
      write(store, remove(QUEUE, 7));
    }
    tables.kill();
    tables.start();

    assertEquals(7, tables.adapter.getLastProducerSequenceId(new ProducerId("ID:test-1:1:1")));
    assertEquals(-1, tables.adapter.getLastProducerSequenceId(new ProducerId("ID:other:1:1")));
    assertTrue(tables.count("MQTWIN_COMMITS") < 200);
  }
}
