/**
 * {@code mqtwin rehearse}: a standby starts its own XML a second time, on a copy of its store.
 *
 * <p>The copy runs in a JVM of its own, so nothing that it does can harm the standby. {@link
 * io.mqtwin.plugin.rehearsal.Rehearsal} is the standby's side. It writes the copy to that JVM's
 * standard input, and reads the outcome of each stage from its standard output.
 */
package io.mqtwin.plugin.rehearsal;
