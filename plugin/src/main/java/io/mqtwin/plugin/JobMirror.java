package io.mqtwin.plugin;

import io.mqtwin.plugin.JobStore.Job;
import java.io.IOException;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.UUID;
import java.util.stream.Collectors;
import org.apache.activemq.command.Message;

/**
 * Keeps a note of each scheduled message in a replicated queue, with its absolute due time.
 *
 * <p>On a primary the scheduler's store is the truth, and each change reaches the notes before its
 * client is answered. A crash between the two is mended when the site next opens. On a standby the
 * notes are the truth, and replace the scheduler's jobs at promotion.
 */
final class JobMirror implements JobStore.Watcher {
  private static final int PAGE = 512;

  private final Site site;
  private final JobStore jobs;
  private volatile Scope scope;

  JobMirror(Site site, JobStore jobs) {
    this.site = site;
    this.jobs = jobs;
  }

  /** Makes the notes equal to the jobs, and keeps them so. */
  void follow(Scope newScope) throws IOException {
    synchronized (jobs) {
      scope = newScope;
      jobs.watch(this);
      removedMany();
    }
  }

  void stopFollowing() throws IOException {
    jobs.watch(null);
  }

  /** Makes the jobs of a scope equal to the notes. Call before the scheduler starts. */
  void inherit(Scope newScope) throws IOException {
    scope = newScope;
    for (Job job : jobs.jobs()) {
      if (isInScope(job.payload.read())) {
        jobs.remove(job);
      }
    }
    for (List<Store.Held> page = page(null); !page.isEmpty(); page = page(page)) {
      for (Store.Held note : page) {
        jobs.add(read(Notes.numberOf(note.key)));
      }
    }
  }

  /**
   * A stock broker can give two jobs one id, and they would share a note. Call before the scheduler
   * starts.
   */
  void renameNamesakes() throws IOException {
    Map<String, Job> byId = new HashMap<>();
    List<Job> all = jobs.jobs();
    Set<String> taken = all.stream().map(job -> job.id).collect(Collectors.toSet());
    for (Job job : all) {
      Job earlier = byId.put(job.id, job); // of two at one time, a remove takes the earlier
      if (earlier != null) {
        // The same name each time, so that a crash before the remove leaves no second copy.
        byte[] identity =
            new AvroWriter(1024).number(earlier.start).bytes(earlier.payload.read()).toBytes();
        earlier.id = job.id + ":" + UUID.nameUUIDFromBytes(identity);
        if (!taken.contains(earlier.id)) {
          jobs.add(earlier);
        }
        earlier.id = job.id;
        jobs.remove(earlier);
      }
    }
  }

  @Override
  public boolean hasStopped() {
    return site.hasStopped();
  }

  @Override
  public void added(Job job) throws IOException {
    byte[] payload = job.payload.read();
    if (!isInScope(payload)) {
      removed(job.id);
      return;
    }
    AvroWriter out = new AvroWriter(payload.length + 256).text(job.id).number(job.start);
    out.text(job.cron).number(job.delay).number(job.period).number(job.repeat).number(job.next);
    site.putNote(Destinations.SCHEDULED, Notes.numberFor(job.id), out.bytes(payload).toBytes());
  }

  @Override
  public void moved(String id, long next) throws IOException {
    Job job = read(Notes.numberFor(id));
    if (job != null) {
      job.next = next;
      job.repeat -= job.cron.isEmpty() && job.repeat > 0 ? 1 : 0;
      added(job);
    }
  }

  @Override
  public void removed(String id) throws IOException {
    site.removeNote(Destinations.SCHEDULED, Notes.numberFor(id));
  }

  @Override
  public void removedMany() throws IOException {
    Set<Long> live = new HashSet<>();
    for (Job job : jobs.jobs()) {
      live.add(Notes.numberFor(job.id));
      Job noted = read(Notes.numberFor(job.id));
      if (noted == null || noted.next != job.next || !isInScope(noted.payload.read())) {
        added(job);
      }
    }
    for (List<Store.Held> page = page(null); !page.isEmpty(); page = page(page)) {
      for (Store.Held note : page) {
        if (!live.contains(Notes.numberOf(note.key))) {
          site.removeNote(Destinations.SCHEDULED, Notes.numberOf(note.key));
        }
      }
    }
  }

  /** The scheduler removes jobs only after it has sent all that are due, which can take long. */
  @Override
  public void fired(String id) throws IOException {
    Job job = read(Notes.numberFor(id));
    if (job != null && job.repeat == 0 && job.cron.isEmpty()) {
      removed(id);
    }
  }

  private boolean isInScope(byte[] payload) throws IOException {
    return scope.covers(OpenWire.unmarshal(payload, Message.class).getDestination());
  }

  private List<Store.Held> page(List<Store.Held> before) throws IOException {
    long after = before == null ? -1 : before.get(before.size() - 1).order;
    return site.store.page(Destinations.SCHEDULED, after, PAGE);
  }

  private Job read(long number) throws IOException {
    byte[] content = Notes.read(site.store, Destinations.SCHEDULED, number);
    return content == null ? null : decode(content);
  }

  static Job decode(byte[] content) throws IOException {
    AvroReader in = new AvroReader(content, 0);
    Job job = new Job();
    job.id = in.text();
    job.start = in.number();
    job.cron = in.text();
    job.delay = in.number();
    job.period = in.number();
    job.repeat = (int) in.number();
    job.next = in.number();
    byte[] payload = in.bytes();
    job.payload = () -> payload;
    return job;
  }
}
