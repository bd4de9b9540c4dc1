package org.apache.activemq.store.kahadb.disk.page;

import java.io.IOException;
import java.util.HashMap;
import java.util.IdentityHashMap;
import java.util.Map;
import org.apache.activemq.store.MessageStoreStatistics;
import org.apache.activemq.store.kahadb.disk.index.BTreeNode;
import org.apache.activemq.store.kahadb.disk.util.Marshaller;

/**
 * A transaction on KahaDB's index that serialises a page when it may be full, and at the end.
 * KahaDB's own transaction serialises the whole page at every change, because that is how a B-tree
 * node learns that it must split.
 *
 * <p>The pages on disk are ordinary ones. A wrong guess of a page's room loses nothing: the node is
 * then written as a chain of pages, as KahaDB writes any large node, and splits at its next insert.
 */
public final class MqtwinPageTransaction extends Transaction {
  /** The smallest entry of any of KahaDB's B-trees: two numbers. */
  private static final int MIN_ENTRY_BYTES = 16;

  /** A page that this transaction has changed. */
  private static final class Changed {
    /** The newest content, or null if that has been serialised. */
    Unwritten<?> unwritten;

    /** Inserts since the page was last serialised. */
    int inserts;

    /** True if the page's size has since changed by an amount that is not known. */
    boolean isResized;

    /** True from an overflow until the page is written again, which follows its split. */
    boolean isFull;
  }

  private final class Unwritten<T> {
    final Page<T> page;
    final Marshaller<T> marshaller;

    Unwritten(Page<T> page, Marshaller<T> marshaller) {
      this.page = page.copy();
      this.marshaller = marshaller;
    }

    void write() throws IOException {
      MqtwinPageTransaction.super.store(page, marshaller, true);
    }
  }

  private final Map<Long, Changed> changed = new HashMap<>();

  /** What an insert adds to a page, for each index. An index has one marshaller. */
  private final Map<Marshaller<?>, Long> entryBytes = new IdentityHashMap<>();

  private MqtwinPageTransaction(PageFile pageFile) {
    super(pageFile);
  }

  /** Does the work in one transaction. Call under the index lock. */
  public static void run(PageFile pageFile, Closure<IOException> work) throws IOException {
    MqtwinPageTransaction transaction = new MqtwinPageTransaction(pageFile);
    Closure<IOException> thenWrite =
        tx -> {
          work.execute(tx);
          transaction.writeAll();
        };
    transaction.execute(thenWrite);
  }

  /** KahaDB forbids {@code overflow} for an insert, and splits the node if this then throws. */
  @Override
  public <T> void store(Page<T> page, Marshaller<T> marshaller, boolean overflow)
      throws IOException {
    Changed state = changed.computeIfAbsent(page.getPageId(), id -> new Changed());
    // In the header of a page that is not chained, "next" is the size as it was last serialised.
    boolean isSingle = page.getType() == Page.PAGE_END_TYPE;
    boolean mayWait =
        isSingle
            && !state.isFull
            && (page.get() instanceof BTreeNode || page.get() instanceof MessageStoreStatistics);
    if (mayWait && (overflow || hasRoom(page, marshaller, state))) {
      state.unwritten = new Unwritten<>(page, marshaller);
      state.inserts += overflow ? 0 : 1;
      state.isResized |= overflow;
      return;
    }
    state.unwritten = null;
    state.isFull = true;
    super.store(page, marshaller, overflow);
    changed.remove(page.getPageId());
    if (isSingle && !overflow && !state.isResized) {
      long growth = load(page.getPageId(), null).next - page.next;
      long each = Math.max(growth / (state.inserts + 1), MIN_ENTRY_BYTES);
      entryBytes.merge(marshaller, each + each / 8, Math::max);
    }
  }

  private boolean hasRoom(Page<?> page, Marshaller<?> marshaller, Changed state) {
    Long each = entryBytes.get(marshaller);
    return each != null
        && !state.isResized
        && page.next + (state.inserts + 1) * each < getPageFile().getPageSize();
  }

  @Override
  @SuppressWarnings("unchecked")
  public <T> void load(Page<T> page, Marshaller<T> marshaller) throws IOException {
    Changed state = changed.get(page.getPageId());
    if (state == null || state.unwritten == null) {
      super.load(page, marshaller);
    } else {
      page.copy((Page<T>) state.unwritten.page);
    }
  }

  @Override
  public <T> void free(Page<T> page) throws IOException {
    changed.remove(page.getPageId());
    super.free(page);
  }

  private void writeAll() throws IOException {
    for (Long id : changed.keySet().toArray(new Long[0])) {
      Changed state = changed.remove(id);
      if (state != null && state.unwritten != null) {
        state.unwritten.write();
      }
    }
  }
}
