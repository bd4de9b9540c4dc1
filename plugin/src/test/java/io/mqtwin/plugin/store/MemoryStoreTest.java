package io.mqtwin.plugin.store;

import io.mqtwin.plugin.rig.MemoryStore;

/** Shows that the store on which the crash tests run behaves as KahaDB does. */
final class MemoryStoreTest extends StoreContract {
  private MemoryStore newest = new MemoryStore();

  @Override
  Store openBlank() {
    return newest;
  }

  @Override
  Store openAfterCrash() {
    newest = newest.reopen();
    return newest;
  }
}
